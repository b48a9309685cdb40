"""The processor time of a whole training step, on one core: the default route, plain autograd, and an older revision.

A step includes its share of everything in an iteration: for `hopper-mppve-paper` the fit and the imagined rollouts, and
for `halfcheetah-cem-rl-paper` the episodes. Iterations are shortened with that mix kept. The forms take turns, each in
a process of its own, and each one's quickest iteration counts. On a processor that the C kernels do not suit, the
default route is plain autograd.

    python -m benchmarks.learner_speed [--revision 5f82aa2] [--rounds 3]
"""

import argparse
import json

from benchmarks.records import write_record
from benchmarks.revisions import RELEASE, WORKING_TREE, checked_out, run_in
from raywm.models.fast.routes import route

COMMON = {"workers": 0, "stop": {"iterations": 100}, "resources": {"threads": 1}}
EXPERIMENTS = {
    # The authors' settings, with a fiftieth of the steps, model updates and rollouts in an iteration.
    "hopper-mppve-paper": {
        "algorithm": "mppve",
        "env": {"id": "Hopper-v5"},
        "target_entropy": -1,
        "random_steps": 300,
        "refit_every": 5,
        "dynamics": {"first_batches": 6, "batches": 6},
        "rollouts": {"starts": 2000, "keep": 20},
    },
    # The paper's settings, with episodes of 10 steps. The updates for each real step are the same at any length.
    "halfcheetah-cem-rl-paper": {
        "algorithm": "cem-rl",
        "env": {"id": "HalfCheetah-v5", "max_steps": 10},
        "learning_starts": 0,
    },
}

# Both trees run this. It prints the milliseconds for each real step in three iterations that learn.
TIMER = """
import json, os, sys, time, torch
from raywm.algorithms.base import Host
from raywm.algorithms.registry import parse_experiment
from raywm.rollouts.pool import LocalPool, one_thread

if sys.argv[2] == "plain":
    os.environ["RAYWM_NATIVE"] = "0"
results = {}
with one_thread():
    for name, experiment in json.loads(sys.argv[1]).items():
        algorithm = parse_experiment(experiment).build(Host(LocalPool(), None))
        times = results[name] = []
        while len(times) < 3:
            began = time.process_time()
            metrics = algorithm.step()
            if "critic_loss" in metrics:
                times.append(1000 * (time.process_time() - began) / metrics["env_steps"])
print(json.dumps(results))
"""


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("--revision", default=RELEASE)
    parser.add_argument("--rounds", type=int, default=3)
    arguments = parser.parse_args()
    experiments = json.dumps({name: COMMON | settings for name, settings in EXPERIMENTS.items()})
    with checked_out(arguments.revision) as old_tree:
        trees = {"revision": old_tree, "default": WORKING_TREE, "plain": WORKING_TREE}
        times = {name: {form: [] for form in trees} for name in EXPERIMENTS}
        for _ in range(arguments.rounds):
            for form, tree in trees.items():
                for name, measured in json.loads(run_in(tree, "-c", TIMER, experiments, form)).items():
                    times[name][form] += measured
    table = []
    for name, forms in times.items():
        revision, default, plain = (min(forms[form]) for form in trees)
        row = {
            "Experiment": name,
            "Default route": "C kernels" if route("cpu") == "raywm" else "plain autograd",
            f"{arguments.revision}, ms": round(revision, 1),
            "Default, ms": round(default, 1),
            "Plain autograd, ms": round(plain, 1),
            f"Default / {arguments.revision}": round(default / revision, 2),
            "Plain / default": round(plain / default, 2),
        }
        print(row)
        table.append(row)
    write_record("learner_speed", {"table": table, "milliseconds": times})


if __name__ == "__main__":
    main()
