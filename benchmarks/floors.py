"""Each shipped experiment on one core, under py-spy: its cost for a real step, its floor, and its largest other cost.

    python -m benchmarks.floors [EXPERIMENT ...]

The floor is the time in the simulator, plus the networks' operations at the rate of a large matrix product. Runs are
cut short in ways that keep the mix of their work, and leave out start-up, validation and checkpoints.
"""

import argparse
import json
import linecache
import re
import subprocess
import sys
import tempfile
import time
from collections import Counter
from pathlib import Path
from typing import Any

from benchmarks.growth import build
from raywm.experiments.shipped import shipped
from raywm.rollouts.pool import one_thread
from raywm.runs.loading import load_plan

SECONDS, SHRINK = 3, 50
SIMULATOR = re.compile(r"self\.batch\.step\b|mj_rnePostConstraint|env\.(step|reset)\(")  # the lines that call one
STAND_IN = "raywm/worlds/real/racing/"


def shortened(settings: Any) -> dict[str, object]:
    if settings.algorithm == "cem-rl":
        return {"env.max_steps": 20, "learning_starts": 0, "random_steps": 0}
    if settings.algorithm == "mppve":
        share, rollouts = 25 / settings.refit_every, settings.rollouts
        fits = dict.fromkeys(("dynamics.batches", "dynamics.first_batches"), int(settings.dynamics.batches * share))
        return fits | {"refit_every": 25, "rollouts.keep": 100, "rollouts.starts": int(rollouts.starts * share)}
    if settings.algorithm == "world-models":
        model = settings.world_model
        batches = {f"world_model.{name}.batches": getattr(model, name).batches // SHRINK for name in ("vae", "memory")}
        return batches | {"collect.episodes": max(2, settings.collect.episodes // SHRINK)}
    return {"search.population": 32, "search.top": 8} if settings.search.population > 400 else {}


def count_mlp_operations(total: Counter) -> None:
    """Counts the products of every MLP's forward and backward passes."""
    import torch

    from raywm.models.mlp import CACHED_ROWS, MLP

    call = MLP.__call__

    def counted(mlp: MLP, x: torch.Tensor) -> torch.Tensor:
        # A backward pass costs one forward pass for the activations, and another if the weights are trained.
        trained = torch.is_grad_enabled() and mlp.parameters.requires_grad
        passes = 3 if trained else 2 if x.requires_grad else 1
        if x.shape[-2] <= CACHED_ROWS:  # A larger batch comes back here in pieces.
            total["operations"] += 2 * passes * mlp.parameters.numel() * x.shape[-2]
        return call(mlp, x)

    MLP.__call__ = counted


def product_rate(precision: str) -> float:
    """Operations a second, by the faster of torch's two libraries."""
    import torch

    x = torch.randn(1024, 1024).to(torch.bfloat16 if precision == "bf16" else torch.float32)
    times = []
    for work in (lambda: x @ x, lambda: torch.ops.mkldnn._linear_pointwise(x, x, None, "none", [], "")) * 5:
        began = time.process_time()
        work()
        times.append(time.process_time() - began)
    return 2 * 1024**3 / min(times)


def measured(algorithm: Any) -> tuple[int, float]:
    """Only samples under this function count. World Models go through every stage, and on to a few generations."""
    steps, began = 0, time.process_time()
    staged, generations = hasattr(algorithm, "cursor"), max(1, (algorithm.settings.stop.iterations or 0) // SHRINK)
    while algorithm.controller.generation < generations if staged else time.process_time() < began + SECONDS:
        steps += algorithm.step().env_steps
    return steps, time.process_time() - began


def count_torch_operations(algorithm: Any, iterations: int) -> int:
    import torch
    from torch.utils.flop_counter import FlopCounterMode

    with torch.backends.mkldnn.flags(enabled=False), FlopCounterMode(display=False) as counter:
        while algorithm.controller.generation < iterations:
            algorithm.step()
    return counter.get_total_flops()


def child(name: str) -> dict[str, float]:
    settings, total = load_plan(name).first, Counter()
    with tempfile.TemporaryDirectory() as scratch, one_thread():
        algorithm = build(name, changes := shortened(settings), Path(scratch, "timed"))
        with one_thread():  # torch may have been imported since
            if settings.algorithm != "world-models":
                while "plan_value" not in algorithm.step().metrics and settings.algorithm == "mppve":
                    pass
            if settings.algorithm in ("cem-rl", "mppve"):
                count_mlp_operations(total)
            steps, seconds = measured(algorithm)
            if settings.algorithm == "world-models":
                # The counter does not know oneDNN's layers, and without them bf16 is very slow.
                again = build(name, changes | {"world_model.precision": "fp32"}, Path(scratch, "counted"))
                total["operations"] = count_torch_operations(again, algorithm.controller.generation)
            precision = getattr(algorithm, "model", algorithm)
            products = total["operations"] and total["operations"] / product_rate(precision.precision)
    return {"steps": steps, "seconds": seconds, "products": products}


def shares(profile: str) -> tuple[float, Counter]:
    """The simulator's share of the samples, and that of each function of raywm's that is innermost elsewhere."""
    simulator, functions = 0, Counter()
    for line in profile.splitlines():
        stack, _, count = line.rpartition(" ")
        frames = re.findall(r"([^;]+) \(([^;]+):(\d+)\)", stack.partition("measured (")[2])
        if not (ours := [frame for frame in frames if "/raywm/" in frame[1]]):
            continue
        if any(STAND_IN in file or SIMULATOR.search(linecache.getline(file, int(at))) for _, file, at in ours):
            simulator += int(count)
        else:
            functions[ours[-1][0]] += int(count)
    total = simulator + functions.total()
    return simulator / total, Counter({name: count / total for name, count in functions.items()})


def row(name: str) -> str:
    with tempfile.TemporaryDirectory() as scratch:
        profile, result = Path(scratch, "profile"), Path(scratch, "result")
        spy = [
            str(Path(sys.executable).with_name("py-spy")),
            "record",
            "--nonblocking",
            "--full-filenames",
            "-f",
            "raw",
        ]
        command = [*spy, "-o", str(profile), "--", sys.executable, "-m", "benchmarks.floors", name, "--to", str(result)]
        printed = subprocess.run(command, stdout=subprocess.PIPE, stderr=subprocess.STDOUT, text=True).stdout
        if not result.exists():
            return f"| `{name}` | failed: {printed.strip()[-300:]!r} |"
        (simulator, functions), run = shares(profile.read_text()), json.loads(result.read_text())
    each, products = 1e3 * run["seconds"] / run["steps"], run["products"] / run["seconds"]
    largest = next((f"`{f}`, {share:.0%}" for f, share in functions.most_common() if not f.startswith("Native.")), "")
    floor = each * (simulator + products)
    return f"| `{name}` | {each:.3g} | {floor:.3g} | {simulator:.0%} | {products:.0%} | {largest} |"


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("experiments", nargs="*", help="default: all but the searches and World Models' papers")
    parser.add_argument("--to", type=Path, help=argparse.SUPPRESS)
    given = parser.parse_args()
    if given.to:
        given.to.write_text(json.dumps(child(*given.experiments)))
        return
    for_cpus = [name for name in shipped() if not re.fullmatch(r"search-.*|.*(models|dream)-paper", name)]
    print("| Experiment | A step, ms | Floor, ms | Simulator | Products | Largest cost outside the kernels |")
    print("|---" * 6 + "|")
    for name in given.experiments or for_cpus:
        print(row(name), flush=True)


if __name__ == "__main__":
    main()
