"""The floors of `benchmarks.features`: each job done by libraries alone, as `python -m benchmarks.bare JOB ARGUMENTS`.

A job imports only what it needs, since that is part of its time. None of them checks its input.
"""

import itertools
import json
import sys
import time
from pathlib import Path


def command(job: str, *arguments: str) -> None:
    """A job behind a command line."""
    import typer

    app = typer.Typer()
    app.command()(lambda: globals()[job](*arguments))
    app(["--help"] if job == "help" else [])


def read(folder: str, *patterns: str) -> list[bytes]:
    return [path.read_bytes() for pattern in patterns for path in Path(folder).glob(pattern)]


def records(run: str) -> list[dict]:
    return [json.loads(text) for text in read(run, "trials/*/*.json")]


def status(run: str) -> None:
    import rich.table

    table = rich.table.Table(*"0123456789", box=None)
    for record in records(run):
        if "state" in record:
            table.add_row(*map(str, list(record.values())[:10]))
    rich.print(table)


def copy(run: str, out: str) -> None:
    import shutil

    import pyarrow.fs

    shutil.rmtree(out, ignore_errors=True)
    shutil.copytree(pyarrow.fs.FileSystem.from_uri(run)[1], out)


def schema() -> None:
    import pydantic

    print(pydantic.create_model("Settings", seed=(int, 0)).model_json_schema())


def arrays(file: str, out: str = "") -> dict:
    import safetensors.numpy

    found = safetensors.numpy.load_file(file)
    if out:
        safetensors.numpy.save_file(found, out)
    return found


def with_spaces(file: str, out: str = "") -> None:
    """A policy or a model gives its spaces as Gymnasium's."""
    import gymnasium  # noqa: F401

    arrays(file, out)


def onnx(file: str, out: str) -> None:
    import onnx

    weights = [onnx.numpy_helper.from_array(array, name) for name, array in arrays(file).items()]
    onnx.save(onnx.helper.make_model(onnx.helper.make_graph([], "policy", [], [], weights)), out)


def metrics(run: str) -> list:
    import pyarrow.parquet

    return [pyarrow.parquet.ParquetFile(path).read() for path in Path(run).glob("trials/*/metrics.parquet")]


def joined_metrics(run: str) -> None:
    import pyarrow as pa

    pa.concat_tables(table.append_column("seed", pa.repeat(0, len(table))) for table in metrics(run))


def charts(run: str, out: str, page: str = "") -> None:
    """One chart of every trial's returns, or as many as a report's page has."""
    from matplotlib.figure import Figure

    records(run)
    tables = metrics(run)
    for _ in range(Path(page).read_text().count("data:image/png") if page else 1):
        figure = Figure(layout="constrained")
        axes = figure.add_subplot()
        for table in tables:
            every = 1 + len(table) // 1000
            axes.plot(table["env_steps"].to_numpy()[::every], table["eval_return"].to_numpy()[::every])
        figure.savefig(out, dpi=150)


def make(name: str, **options):
    """A robot's file gets the least environment that steps and draws it."""
    import gymnasium as gym

    if not name.endswith(".xml"):
        return gym.make(name, disable_env_checker=True, **options)
    from gymnasium.envs.mujoco import MujocoEnv

    class Robot(MujocoEnv):
        metadata = {"render_modes": ["rgb_array"], "render_fps": 50}  # noqa: RUF012

        def reset_model(self):
            return self.data.qpos

        def step(self, action):
            self.do_simulation(action, self.frame_skip)
            return self.data.qpos, 0.0, False, False, {}

    return Robot(name, 10, None, **options)


def check(name: str, seconds: str, learner: str = "") -> None:
    """Read settings, time an environment for as long as `raywm check` does, and maybe take a step of Adam."""
    import ruamel.yaml  # noqa: F401

    schema()
    if learner:
        import torch

        torch.optim.Adam([torch.zeros(1, requires_grad=True)]).step()
    env = make(name)
    env.reset(seed=0)
    action = env.action_space.sample()
    began = time.perf_counter()
    while time.perf_counter() - began < float(seconds):
        env.step(action)


def forward(sizes: list[int]):
    """From an observation to an action, by a normalised tanh network of these widths."""
    import numpy as np

    rng = np.random.default_rng(0)
    mean, scale = rng.random((2, sizes[0]))
    shapes = itertools.pairwise(sizes)
    layers = [(rng.random(shape, np.float32) / 100, np.zeros(shape[1], np.float32)) for shape in shapes]

    def act(observation):
        x = ((observation - mean) * scale).clip(-10, 10).astype(np.float32)
        for weights, bias in layers:
            x = np.tanh(x @ weights + bias)
        return x

    return act


def play(name: str, episodes: str, hidden: str, out: str = "") -> None:
    import numpy as np

    env = make(name)
    act = forward([*env.observation_space.shape, *json.loads(hidden), *env.action_space.shape])
    rows = []
    for seed in range(int(episodes)):
        observation, _ = env.reset(seed=seed)
        for _ in range(env.spec.max_episode_steps):
            action = act(observation)
            observation, reward, *_ = env.step(action)
            rows.append((*observation, *action, reward) if out else reward)
    if out:
        import pyarrow.parquet

        columns = {str(index): column for index, column in enumerate(np.array(rows).T)}
        pyarrow.parquet.write_table(pyarrow.table(columns), out, compression="zstd")


def film(name: str, seconds: str, out: str) -> None:
    """With the size, frame rate, shadows and encoder that `raywm video` uses."""
    import imageio.v2 as imageio

    env = make(name, render_mode="rgb_array", **({"width": 640, "height": 480} if name.endswith(".xml") else {}))
    if hasattr(env.unwrapped, "model"):
        quality = env.unwrapped.model.vis.quality
        quality.shadowsize, quality.offsamples = 1024, 0
    env.reset(seed=0)
    rate = env.metadata["render_fps"]
    stride = -(-rate // 30)
    options = {"fps": rate / stride, "macro_block_size": 1, "quality": None, "output_params": ["-preset", "veryfast"]}
    with imageio.get_writer(out, **options) as writer:
        for step in range(int(float(seconds) * rate)):
            if step % stride == 0:
                writer.append_data(env.render())
            env.step(env.action_space.sample())
    env.close()


if __name__ == "__main__":
    globals()[sys.argv[1]](*sys.argv[2:])
