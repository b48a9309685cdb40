"""The processor time of each command and function that is not training, beside that of its floor.

python -m benchmarks.features [WORD ...]

The floor is the same job done by libraries alone, in `benchmarks.bare`. What is done once is timed as a whole process,
with its imports. What is done in a loop is timed by the call. `Run.evaluate`, `plot`, `video` and `export` are the code
of their commands. With words, only the features that hold one are timed, and no record is written.
"""

import compileall
import contextlib
import itertools
import os
import resource
import shutil
import statistics
import subprocess
import sys
import tempfile
import time
import zlib
from collections.abc import Callable, Iterator
from functools import partial
from pathlib import Path

import gymnasium as gym
import mujoco
import numpy as np
import pyarrow as pa
import torch

import raywm
from benchmarks import bare
from benchmarks.joystick import experiment_for, menagerie
from benchmarks.records import write_record
from raywm import stored, user_code
from raywm.experiments.shipped import FOLDER
from raywm.models.inference import LocalModels, load_model
from raywm.runs.estimate import PLAY_SECONDS
from raywm.runs.loading import load_plan
from raywm.runs.metrics import write_table
from raywm.user_code import guards
from raywm.worlds.real.make import go_headless

Job = Callable[[], object]
Row = tuple[str, str, Job, Job]  # The feature, its input, raywm's job and the floor's.

TURNS = 5  # At most. Slow jobs take fewer.
ROW_SECONDS = 3
TURN_SECONDS = 0.03  # A quick job is repeated for this long.
GO1 = menagerie("unitree_go1") / "scene.xml"
ONCE = {"workers": 0, "stop": {"iterations": 1}, "eval": {"episodes": 1}}
ES = {"algorithm": "es", "search": {"method": "openes", "population": 4}}
EXPERIMENTS = {
    "small": ES | {"env": "Pendulum-v1", "policy": {"kind": "linear"}},
    "large": ES | {"env": "HalfCheetah-v5", "policy": {"hidden": [256, 256]}},
    "ppo": {"algorithm": "ppo", "env": "HalfCheetah-v5", "policy": {"hidden": [64, 64]}, "envs": 2, "segment_steps": 8},
    "maml": {
        "algorithm": "es-maml",
        "env": {"id": "HalfCheetah-v5", "max_steps": 5},
        "tasks": {"mass": [0.8, 1.2]},
        "policy": {"kind": "linear"},
        "adapt": {"queries": 2, "steps": 1},
    },
    "mppve": {
        "algorithm": "mppve",
        "env": "Hopper-v5",
        "random_steps": 20,
        "refit_every": 20,
        "rollouts": {"starts": 8, "keep": 40},
        "stop": {"iterations": 2},
        "dynamics": {"first_batches": 2, "batches": 2},
        "critic_updates": 1,
    },
    "frames": {
        "algorithm": "world-models",
        "env": {"id": "CarRacing-v3", "max_steps": 20},
        "collect": {"episodes": 4},
        "world_model": {"vae": {"batches": 1}, "memory": {"batches": 1}},
        "world": "dream",
        "search": {"population": 4},
        "stop": {"iterations": 5},
    },
}


def train() -> None:
    """Runs of one iteration in the working folder, and two that are made up from the smallest."""
    for name, experiment in EXPERIMENTS.items():
        raywm.launch(ONCE | experiment, out=name)
    brief = {"workers": 0, "stop.iterations": 1, "eval.episodes": 1, "envs": 2, "segment_steps": 8}
    raywm.launch(experiment_for("unitree_go1", Path.cwd()), brief, out="go1")
    raywm.launch(ONCE | EXPERIMENTS["large"], out=Path("mirrored").absolute().as_uri())
    Path("own.py").write_text("from gymnasium.envs.classic_control import PendulumEnv\nclass Own(PendulumEnv): ...")
    raywm.launch(ONCE | ES | {"env": {"id": "own.py:Own", "max_steps": 200}}, out="own")
    raywm.minimize(np.linalg.norm, np.ones(10), budget=100, out="minimum")
    for name in ("mppve", "frames"):
        raywm.open_run(name).export(f"{name}.safetensors", what="model")
    make_up(raywm.open_run("small"), Path("many"), configurations=40, rows=200)
    make_up(raywm.open_run("small"), Path("long"), configurations=3, rows=100_000)


def make_up(source: raywm.Run, folder: Path, configurations: int, rows: int) -> None:
    """A search with five seeds, and noisy metrics. Each row has a validation, and each trial its own steps."""
    rng = np.random.default_rng(0)
    model = source.trial()
    shutil.copytree(source.path, folder, ignore=shutil.ignore_patterns("seed*"))
    for configuration, seed in itertools.product(range(configurations), range(5)):
        path = shutil.copytree(model.path, folder / "trials" / f"c{configuration:03}-seed{seed}")
        record = model.record()
        record.configuration = f"c{configuration:03}"
        record.values = {"search.sigma": 0.01 * (1 + configuration)}
        record.experiment["search"]["sigma"] = record.values["search.sigma"]
        record.experiment["seed"] = seed
        stored.write_json(path / "trial.json", record.to_json())
        columns = {name: rng.random(rows) for name in model.metrics.column_names}
        columns["iteration"] = np.arange(1, rows + 1)
        columns["env_steps"] = rng.integers(500, 1500, rows).cumsum()
        columns["seconds"] = (columns["seconds_rollouts"] + columns["seconds_eval"]).cumsum()
        columns["eval_return"] = rng.normal(0, 20, rows) + rng.normal(0.005, 1, rows).cumsum()
        write_table(path, pa.table(columns))
        last = {name: columns[name][-1].item() for name in ("iteration", "env_steps", "seconds", "eval_return")}
        stored.write_json(path / "status.json", model.status().to_json() | last | {"seed": seed})


def python(*arguments: object) -> Job:
    return partial(subprocess.run, [sys.executable, *map(str, arguments)], check=True, stdout=subprocess.DEVNULL)


def best(run: str) -> str:
    return f"{run}/trials/seed0/best.safetensors"


def commands() -> Iterator[Row]:
    many = "200 trials of 200 rows"
    long = "15 trials of 100,000 rows"
    uri = Path("mirrored").absolute().as_uri()
    table = [
        ("--help", "", "", "help"),
        ("list", "", "", f"read {FOLDER} *"),
        ("schema", "", "", "schema"),
        ("check", "Pendulum, ES", "small/experiment.yaml", f"check Pendulum-v1 {PLAY_SECONDS}"),
        ("check", "Go1, PPO", "robot.yaml", f"check {GO1} {PLAY_SECONDS} torch"),
        ("status", "1 trial", "small", "status small"),
        ("status", many, "many", "status many"),
        ("logs", many, "many", "read many log.txt"),
        ("stop", many, "many", "read many run.json"),
        ("pull", "1 trial", f"{uri} --out pulled", f"copy {uri} copied"),
        ("eval", "Pendulum, 1 episode", "small --episodes 1", "play Pendulum-v1 1 []"),
        ("eval", "HalfCheetah, 20 episodes", "large --episodes 20", "play HalfCheetah-v5 20 [256,256]"),
        ("eval --record a.parquet", "Pendulum, 1 episode", "small --episodes 1", "play Pendulum-v1 1 [] b.parquet"),
        (
            "eval --record a.parquet",
            "HalfCheetah, 20 episodes",
            "large --episodes 20",
            "play HalfCheetah-v5 20 [256,256] b.parquet",
        ),
        ("video", "Pendulum, 2 s", "small --out a.mp4 --seconds 2", "film Pendulum-v1 2 b.mp4"),
        ("video", "HalfCheetah, 2 s", "large --out a.mp4 --seconds 2", "film HalfCheetah-v5 2 b.mp4"),
        ("video", "Go1, 1.5 s", "go1 --out a.mp4 --seconds 1.5", f"film {GO1} 1.5 b.mp4"),
        ("plot", "1 trial", "small --out a.png", "charts small b.png"),
        ("plot", long, "long --out a.png", "charts long b.png"),
        ("report --no-clips", "1 trial", "small --out a.html", "charts small b.png a.html"),
        ("report --no-clips", many, "many --out a.html", "charts many b.png a.html"),
        ("report --no-clips", long, "long --out a.html", "charts long b.png a.html"),
        ("export", "Linear, to .safetensors", "small --out a.safetensors", f"with_spaces {best('small')} b"),
        ("export", "World Models, to .onnx", "frames --out a.onnx", f"onnx {best('frames')} b.onnx"),
        ("export", "MPPVE's model", "mppve --what model --out a.safetensors", "with_spaces mppve.safetensors b"),
    ]
    for command, given, arguments, floor in table:
        ours = python("-m", "raywm", *command.split(), *arguments.split())
        name = command.removesuffix(" a.parquet")
        yield f"raywm {name}", given, ours, python("-m", "benchmarks.bare", "command", *floor.split())


def single_calls() -> Iterator[Row]:
    model = "frames.safetensors"
    checkpoint = max(Path("minimum").rglob("*.ckpt"))
    table = [
        ("Run.status", "200 trials", "open_run('many').status()", "records many"),
        ("Run.ranking", "200 trials", "open_run('many').ranking()", "records many"),
        ("Run.metrics", "200 trials of 200 rows", "open_run('many').metrics", "joined_metrics many"),
        ("Run.metrics", "15 trials of 100,000 rows", "open_run('long').metrics", "joined_metrics long"),
        ("Run.policy", "200 trials", "open_run('many').policy()", f"with_spaces {best('small')}"),
        ("Run.model", "MPPVE", "open_run('mppve').model()", "with_spaces mppve.safetensors"),
        ("load_policy, save", "Linear", f"load_policy('{best('small')}').save('a')", f"with_spaces {best('small')} b"),
        ("load_model, save", "V and M", f"load_model('{model}').save('a')", f"with_spaces {model} b"),
        ("open_minimum", "10 coordinates", "open_minimum('minimum')", f"arrays {checkpoint}"),
        ("make_env", "Pendulum", "make_env('small')", "make Pendulum-v1"),
        ("make_env", "Go1", "make_env('go1')", f"make {GO1}"),
    ]
    for feature, given, code, floor in table:
        function = code.partition("(")[0]
        ours = python("-c", f"from raywm import {function}; {code}")
        yield feature, given, ours, python("-m", "benchmarks.bare", *floor.split())


def stepping(env: gym.Env) -> Job:
    env.reset(seed=0)
    action = np.zeros(env.action_space.shape, np.float32)

    def step() -> None:
        if any(env.step(action)[2:4]):
            env.reset()

    return step


def policies() -> Iterator[Row]:
    for run, given in {"small": "Linear", "large": "MLP, 2 × 256", "ppo": "PPO, 2 × 64"}.items():
        policy = raywm.load_policy(best(run))
        network = policy.network
        observation = policy.observation_space.sample()
        act = bare.forward([network.inputs, *network.hidden, network.outputs])
        yield "Policy.act", given, partial(policy.act, observation), partial(act, observation)
    policy = raywm.load_policy(best("maml"))
    ours = partial(policy.adapt, gym.make("HalfCheetah-v5"))
    yield "Policy.adapt", "HalfCheetah, 2 episodes", ours, partial(bare.play, "HalfCheetah-v5", "2", "[]")


def models() -> Iterator[Row]:
    """Here the floor is the torch modules alone."""
    vectors = raywm.open_run("mppve").model()
    ensemble = load_model(vectors.model)

    def predict(network: Callable, inputs: np.ndarray) -> np.ndarray:
        outputs = network((torch.from_numpy(inputs) - ensemble.input_mean) / ensemble.input_std)
        return (outputs[..., :12] * ensemble.target_std + ensemble.target_mean).numpy()

    for rows in (1, 1000):
        ours = partial(vectors.predict, np.zeros((rows, 11)), np.zeros((rows, 3)))
        floor = partial(predict, ensemble.networks, np.zeros((rows, 14), np.float32))
        yield "VectorModel.predict", f"Batch of {rows:,}", ours, floor
    dream = stepping(raywm.make_env("mppve", dream=True))
    yield "A dream's step", "MPPVE", dream, partial(predict, ensemble.elites[0], np.zeros((1, 14), np.float32))

    frames = raywm.open_run("frames").model()
    networks = frames.networks
    sizes = frames.sizes
    for rows in (1, 256):
        images = np.zeros((rows, *frames.observation_space.shape), np.uint8)
        prepared = torch.zeros(rows, *frames.frames.shape, dtype=torch.uint8)
        z = torch.zeros(rows, sizes.latent)
        given = f"Batch of {rows}"
        yield "FrameModel.encode", given, partial(frames.encode, images), partial(networks.v.encode, prepared)
        yield "FrameModel.decode", given, partial(frames.decode, z.numpy()), partial(networks.v.decode, z)
    z, action, h = (torch.zeros(1, size) for size in (sizes.latent, sizes.actions, sizes.hidden))
    dream = stepping(raywm.make_env("frames", dream=True))
    yield "A dream's step", "World Models", dream, partial(networks.dream, z, action, h, h, torch.ones(1, 1), z, z)
    real = stepping(gym.make("CarRacing-v3"))

    def perceive() -> None:
        for _ in range(frames.frames.action_repeat):
            real()
        networks.m.advance(networks.v.encode(prepared[:1])[0], action, h, h)

    yield "FrameModel.wrap", "CarRacing, a step", stepping(frames.wrap(gym.make("CarRacing-v3"))), perceive


def datasets() -> Iterator[Row]:
    rng = np.random.default_rng(0)
    spaces = gym.spaces.Box(0, 255, (64, 64, 3), np.uint8), gym.spaces.Box(-1, 1, (2,))
    images = rng.integers(256, size=(201, 8, 8, 3), dtype=np.uint8).repeat(8, 1).repeat(8, 2)
    episodes = [{"observations": images, "actions": rng.uniform(-1, 1, (200, 2)), "rewards": rng.random(200)}] * 10
    folders = (f"episodes-{index}" for index in itertools.count())

    def compress() -> None:
        Path("b").write_bytes(b"".join(zlib.compress(episode["observations"], 1) for episode in episodes))

    yield "write_episodes", "2,000 frames", lambda: raywm.write_episodes(next(folders), episodes, spaces), compress


def block(env: dict, episodes: int = 32) -> Job:
    """Twenty steps of each episode, as ES plays them."""
    described = load_plan(ONCE | ES | {"env": env}).first.described
    world = described.world.open(LocalModels())

    def play() -> None:
        with user_code.inside(), guards.watched():
            world.reset(np.arange(episodes), np.arange(episodes))
            for _ in range(20):
                world.step(np.zeros((episodes, described.actions.size), np.float32))

    play()  # This builds the environments.
    return play


def tasks() -> Iterator[Row]:
    """The floor of a wrapped task is the same task with no wrapper. The last wrapper cannot be put over a batch."""
    stack = {"id": "FrameStackObservation", "kwargs": {"stack_size": 2}}
    for name, env in {"HalfCheetah": "HalfCheetah-v5", "Quadruped": "raywm/quadruped.xml"}.items():
        for wrapper in ({"id": "ClipAction"}, stack, {"id": "RecordEpisodeStatistics"}, {"id": "gymnasium:Wrapper"}):
            wrapped = block({"id": env, "wrappers": [wrapper]})
            yield "A wrapper, 640 steps", f"{name}, `{wrapper['id']}`", wrapped, block({"id": env})
    for name, source in {"Quadruped": "quadruped-walk", "Go1": "go1"}.items():
        task = raywm.make_env(source).unwrapped
        physics = partial(mujoco.mj_step, task.model, task.data, task.frame_skip)
        yield "MujocoTask.step", name, stepping(task), physics
    env = raywm.make_env("own")
    yield "A step after `make_env`", "Pendulum, from a user's file", stepping(env), stepping(env.unwrapped)


def processor_seconds() -> float:
    children = resource.getrusage(resource.RUSAGE_CHILDREN)
    return time.process_time() + children.ru_utime + children.ru_stime


def seconds(job: Job) -> float:
    """Of one call."""
    calls = 0
    began = processor_seconds()
    while (spent := processor_seconds() - began) < TURN_SECONDS:
        for _ in range(calls + 1):
            job()
        calls += calls + 1
    return spent / calls


def shown(time: float) -> str:
    unit, factor = ("s", 1) if time >= 0.1 else ("ms", 1e3) if time >= 1e-3 else ("µs", 1e6)
    return f"{float(f'{time * factor:.2g}'):g} {unit}"


def measure(feature: str, given: str, ours: Job, floor: Job) -> dict:
    turns = []
    while len(turns) < TURNS and sum(map(sum, turns)) < ROW_SECONDS:
        turns.append((seconds(ours), seconds(floor)))
    taken, least = map(statistics.median, zip(*turns, strict=True))
    name = feature if feature.startswith("A ") else f"`{feature}`"
    row = {"Feature": name, "Input": given, "raywm": shown(taken), "Floor": shown(least)}
    return row | {"Ratio": round(taken / least, 1)}


def rows(words: list[str]) -> Iterator[dict]:
    for group in (commands, single_calls, policies, models, datasets, tasks):
        for row in group():
            if not words or any(word in row[0] for word in words):
                with torch.inference_mode():
                    yield measure(*row)


def main() -> None:
    # An installed package has its bytecode.
    compileall.compile_dir(Path(raywm.__file__).parent, quiet=1)
    os.environ["PYTHONPATH"] = str(Path(__file__).parents[1])
    torch.set_num_threads(1)
    go_headless()
    with tempfile.TemporaryDirectory() as scratch, contextlib.chdir(scratch):
        os.environ["XDG_CACHE_HOME"] = scratch  # A mirrored run works there.
        train()
        table = list(rows(sys.argv[1:]))
    print(*table, sep="\n")
    if not sys.argv[1:]:
        write_record("features", {"table": table})


if __name__ == "__main__":
    main()
