"""The safety net: tiny runs of every algorithm, on the working tree and on a git revision.

Each must end with the same policy on both, and a run that the revision left half done must resume to that policy.

    python -m benchmarks.compare_revision 5f82aa2 [--only es mppve] [--keep tests/samples/REVISION]
"""

import argparse
import json
import shutil
import tempfile
from dataclasses import dataclass, field
from pathlib import Path

import numpy as np
from safetensors.numpy import load_file

from benchmarks.revisions import WORKING_TREE, checked_out, run_in

ROUNDING = 1e-3  # The gradient learners may sum their gradients in another order.
NETWORKS = {"policy": {"hidden": [16, 16]}, "critic": {"hidden": [16, 16]}, "precision": "fp32", "batch_size": 16}
PENDULUM = {"id": "Pendulum-v1", "max_steps": 20}
STEPWISE = {**NETWORKS, "env": PENDULUM, "random_steps": 15, "iteration_steps": 15, "replay_size": 1000}


@dataclass(frozen=True)
class Case:
    settings: dict
    iterations: int = 4
    tolerance: float = 0.0
    as_before: dict = field(default_factory=dict)  # Overrides with which the working tree does what a release did.

    def experiment(self) -> dict:
        shared = {"workers": 0, "stop": {"iterations": self.iterations}, "eval": {"episodes": 2}}
        return shared | {"resources": {"threads": 1}} | self.settings


CASES = {
    "es": Case({"algorithm": "es", "env": PENDULUM, "policy": {"kind": "mlp"}, "search": {"method": "openes"}}),
    "es-cma-lstm": Case(
        {
            "algorithm": "es",
            "env": {"id": "CartPole-v1", "max_steps": 30},
            "policy": {"kind": "lstm", "hidden": [2]},
            "search": {"method": "cma", "population": 8},
        }
    ),
    "es-auto": Case({"algorithm": "es", "env": PENDULUM}, iterations=24),
    "robust-es": Case(
        {
            "algorithm": "es",
            "env": {"id": "Hopper-v5", "max_steps": 40},
            "tasks": {"mass": [0.8, 1.2], "friction": [0.8, 1.2]},
            "policy": {"kind": "linear"},
            "search": {"method": "ars", "population": 8},
        }
    ),
    "es-maml": Case(
        {
            "algorithm": "es-maml",
            "env": {"id": "raywm.worlds.navigation:Navigation", "max_steps": 10},
            "policy": {"kind": "linear"},
            "search": {"method": "openes", "population": 8},
            "adapt": {"queries": 4, "steps": 1},
        }
    ),
    "world-models": Case(
        {
            "algorithm": "world-models",
            "env": {"id": "toys_pixels.py:Chase", "max_steps": 10},
            "frames": {"size": 16},
            "collect": {"episodes": 12},
            "world_model": {
                **{"latent": 4, "hidden": 8, "width": 4, "precision": "fp32"},
                **{"vae": {"batches": 5, "batch": 8}, "memory": {"batches": 5, "batch": 4}},
            },
            "world": "dream",
            "search": {"method": "cma", "population": 8},
        },
        iterations=6,
    ),
    "sac": Case({**STEPWISE, "algorithm": "sac"}, tolerance=ROUNDING),
    "td3": Case({**STEPWISE, "algorithm": "td3"}, tolerance=ROUNDING),
    "cem-rl": Case(
        {
            **NETWORKS,
            "algorithm": "cem-rl",
            "env": PENDULUM,
            "search": {"population": 4},
            "n_grad": 2,
            "learning_starts": 80,
            "replay_size": 1000,
        },
        as_before={"lag": 0},
        tolerance=ROUNDING,
    ),
    "mppve": Case(
        {
            **NETWORKS,
            "algorithm": "mppve",
            "env": PENDULUM,
            "dynamics": {"hidden": [16, 16], "networks": 3, "elites": 2, "first_batches": 10, "batches": 5},
            "rollouts": {"starts": 50, "keep": 40},
            "random_steps": 20,
            "refit_every": 20,
            "critic_updates": 2,
            "actor_batch_size": 16,
            "replay_size": 1000,
        },
        tolerance=ROUNDING,
    ),
}

# Both trees run this, so it uses only released names.
DRIVER = """
import json, sys, raywm
for call, *arguments in json.loads(sys.argv[1]):
    getattr(raywm, call)(*arguments)
"""


def last_policy(run: Path) -> Path:
    return run / "trials" / "seed0" / "last.safetensors"


def largest_difference(expected: Path, found: Path) -> float:
    """Over every array of two policy files: the parameters, the normaliser, and any V and M."""
    theirs = load_file(expected)
    ours = load_file(found)
    if any(name not in ours or ours[name].shape != array.shape for name, array in theirs.items()):
        return np.inf
    gaps = [np.abs(array[array != ours[name]] - ours[name][array != ours[name]]) for name, array in theirs.items()]
    return float(np.concatenate(gaps).max(initial=0))


def compare(revision: str, names: list[str], keep: Path | None = None) -> bool:
    with checked_out(revision) as tree, tempfile.TemporaryDirectory(prefix="raywm-compare-") as scratch:
        folder = Path(scratch)
        shutil.copy(WORKING_TREE / "tests" / "toys_pixels.py", folder)
        theirs = []
        ours = []
        for name in names:
            case = CASES[name]
            (folder / f"{name}.yaml").write_text(json.dumps(case.experiment()))
            theirs.append(["launch", f"{name}.yaml", {}, f"theirs/{name}"])
            theirs.append(["launch", f"{name}.yaml", {"stop.iterations": case.iterations // 2}, f"half/{name}"])
            ours.append(["launch", f"{name}.yaml", case.as_before, f"ours/{name}"])
            ours.append(["resume", f"half/{name}", {"stop.iterations": case.iterations}])
        run_in(tree, "-c", DRIVER, json.dumps(theirs), cwd=folder)
        for name in names if keep else ():
            shutil.copytree(folder / "half" / name, keep / name, ignore=shutil.ignore_patterns("lock", "__pycache__"))
            shutil.copy(last_policy(folder / "theirs" / name), keep / name / "unbroken.safetensors")
        run_in(WORKING_TREE, "-c", DRIVER, json.dumps(ours), cwd=folder)
        print(f"Largest difference from {revision}'s last policy:\n{'':14}{'launched':>10}{'resumed':>10}")
        verdicts = []
        for name in names:
            expected = last_policy(folder / "theirs" / name)
            gaps = [largest_difference(expected, last_policy(folder / how / name)) for how in ("ours", "half")]
            verdicts.append(all(gap <= CASES[name].tolerance for gap in gaps))
            print(f"{name:14}{gaps[0]:10.2g}{gaps[1]:10.2g}  {'ok' if verdicts[-1] else 'DIFFERENT'}")
    return all(verdicts)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("revision")
    parser.add_argument("--only", nargs="+", choices=CASES, default=list(CASES))
    parser.add_argument("--keep", type=Path, help="Keep the revision's half-done runs here, as samples for the tests.")
    arguments = parser.parse_args()
    raise SystemExit(0 if compare(arguments.revision, arguments.only, arguments.keep) else 1)


if __name__ == "__main__":
    main()
