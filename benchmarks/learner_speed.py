"""The processor time of a real step with its updates, on one thread, in the working tree and in an older revision.

A step includes its share of everything in an iteration: for MPPVE the fit and the imagined rollouts, and for CEM-RL the
episodes. Iterations are shortened with that mix kept. The trees take turns, each in a process of its own, and each
one's quickest iteration counts.

    python -m benchmarks.learner_speed [EXPERIMENT ...] [--revision 412c2d0] [--rounds 3]
"""

import argparse
import json

from benchmarks.records import write_record
from benchmarks.revisions import WORKING_TREE, checked_out, run_in
from raywm.models.precision import resolve_precision

SHORTENED = {
    "halfcheetah-sac": {"random_steps": 500, "iteration_steps": 50},
    "hopper-mppve-paper": {
        "random_steps": 300,
        "refit_every": 5,
        "dynamics.first_batches": 6,
        "dynamics.batches": 6,
        "rollouts.starts": 2000,
        "rollouts.keep": 20,
    },
    "halfcheetah-cem-rl-paper": {"env.max_steps": 5, "learning_starts": 0},
}

# Both trees run this. It prints the milliseconds for each real step, in each of some iterations that learn.
TIMER = """
import json, sys, time, torch
from raywm.algorithms.base import Host
from raywm.rollouts.pool import LocalPool, one_thread
from raywm.runs.loading import load_plan

results = {}
with one_thread():
    for name, changes in json.loads(sys.argv[1]).items():
        settings = load_plan(name, changes | {"workers": 0, "resources.threads": 1}).first
        algorithm = settings.build(Host(LocalPool(), None))
        times = results[name] = []
        while len(times) < 5:
            began = time.process_time()
            done = algorithm.step()
            row = done if isinstance(done, dict) else vars(done) | done.metrics
            if "critic_loss" in row:
                times.append(1000 * (time.process_time() - began) / row["env_steps"])
print(json.dumps(results))
"""


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("experiments", nargs="*", default=list(SHORTENED), help=", ".join(SHORTENED))
    parser.add_argument("--revision", default="412c2d0")
    parser.add_argument("--rounds", type=int, default=3)
    given = parser.parse_args()
    experiments = json.dumps({name: SHORTENED[name] for name in given.experiments})
    times = {name: {"revision": [], "working tree": []} for name in given.experiments}
    with checked_out(given.revision) as old_tree:
        for _ in range(given.rounds):
            for label, tree in {"revision": old_tree, "working tree": WORKING_TREE}.items():
                for name, measured in json.loads(run_in(tree, "-c", TIMER, experiments)).items():
                    times[name][label] += measured
    table = []
    for name, trees in times.items():
        before, after = map(min, trees.values())
        row = {
            "Experiment": name,
            "Precision": resolve_precision("auto"),
            f"{given.revision}, ms": round(before, 2),
            "Working tree, ms": round(after, 2),
            "Share of the rate kept": round(before / after, 2),
        }
        print(row)
        table.append(row)
    write_record("learner_speed", {"table": table, "milliseconds": times})


if __name__ == "__main__":
    main()
