"""Dreamt steps a second when one worker hands its dreams to a model server, and when it plays them itself.

tests/loopback python -m benchmarks.server_speed [--gpu] [--rounds 5]
"""

import argparse
import contextlib
import statistics

import ray

from benchmarks.dreams import Dreams
from benchmarks.records import gpu, write_record
from raywm.algorithms.resources import ResourceSettings
from raywm.distributed.actors.placement import Layout
from raywm.distributed.actors.pool import RayPool
from raywm.user_code import Code

SECONDS = 1.0
LOCAL = "In the worker"
# The sizes of z and h, the steps of a dream, and the episodes of a block. A generation is four blocks.
CASES = {
    "Small M, 16 rows": (16, 32, 25, 16),
    "Small M, 48 rows": (16, 32, 25, 48),
    "TakeCover's M, 16 rows": (32, 256, 70, 16),
    "TakeCover's M, 256 rows": (32, 256, 70, 256),
}


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--gpu", action="store_true", help="give the server a GPU")
    parser.add_argument("--rounds", type=int, default=5)
    given = parser.parse_args()
    ray.init("local", num_cpus=3, include_dashboard=False, log_to_driver=False, logging_level="ERROR")
    served = Layout(1, servers=1, server_gpus=0.5 * given.gpu)
    # A worker has two blocks on their way at once, unless the environment allows one instance a process.
    set_ups = {LOCAL: (Layout(1), False), "Served": (served, True), "Served one by one": (served, False)}
    table = []
    rounds = {}
    with contextlib.ExitStack() as stack:
        pools = {}
        for name, (layout, overlap) in set_ups.items():
            pools[name] = RayPool("benchmark", layout, ResourceSettings(), Code(), overlap=overlap)
            stack.callback(pools[name].close)
        for case, (latent, hidden, steps, block) in CASES.items():
            dreams = {name: Dreams(pool, latent, hidden, steps, block // 4, block) for name, pool in pools.items()}
            rounds[case] = [{name: each.rate(SECONDS) for name, each in dreams.items()} for _ in range(given.rounds)]
            rates = {name: round(statistics.median(each[name] for each in rounds[case])) for name in pools}
            shown = {name: f"{rate:,} ({rate / rates[LOCAL]:.0%})" for name, rate in rates.items()}
            table.append({"Steps a second": case, **shown})
            print(table[-1], flush=True)
    machine = gpu() if given.gpu else {}
    write_record(f"server_speed-{'gpu' if given.gpu else 'cpu'}", machine | {"table": table, "rounds": rounds})


if __name__ == "__main__":
    main()
