"""Rows a second from one model server, against an older revision's and against no server.

Four threads of one process ask for dream steps, with the models of two shipped experiments.

    python -m benchmarks.server_speed [--gpu] [--revision 5f82aa2] [--rounds 3]
"""

import argparse
import json
import statistics
from pathlib import Path

from benchmarks.records import gpu, write_record
from benchmarks.revisions import RELEASE, WORKING_TREE, checked_out, run_in

TIMER = Path(__file__).with_name("server_timer.py")
# The size of z, M's units and a request's rows. A block has 16 rows by default; 48 and 256 are shipped blocks.
CASES = {
    "CarRacing's M, 16 rows": (16, 32, 16),
    "CarRacing's M, 48 rows": (16, 32, 48),
    "TakeCover's M, 16 rows": (32, 256, 16),
    "TakeCover's M, 256 rows": (32, 256, 256),
}


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--gpu", action="store_true", help="give the server a GPU")
    parser.add_argument("--revision", default=RELEASE)
    parser.add_argument("--rounds", type=int, default=3)
    given = parser.parse_args()
    server = "gpu" if given.gpu else "cpu"
    old = f"Served at {Path(given.revision).name}"
    with checked_out(given.revision) as old_tree:
        set_ups = {
            "Served": (WORKING_TREE, server),
            old: (old_tree, server),
            "On the caller's core": (WORKING_TREE, ""),
        }
        rates: dict[str, list[dict[str, float]]] = {name: [] for name in set_ups}
        for _ in range(given.rounds):
            for name, (tree, route) in set_ups.items():
                printed = run_in(tree, TIMER, route, json.dumps(CASES), cwd=tree)
                rates[name].append(json.loads(printed.splitlines()[-1]))
                print(name, rates[name][-1], flush=True)
    table = []
    for case in CASES:
        medians = {name: round(statistics.median(each[case] for each in rounds)) for name, rounds in rates.items()}
        table.append({"Rows a second": case, **medians, "Gain": round(medians["Served"] / medians[old], 1)})
    print(*table, sep="\n")
    write_record(f"server_speed-{server}", (gpu() if given.gpu else {}) | {"table": table, "rounds": rates})


if __name__ == "__main__":
    main()
