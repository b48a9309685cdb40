"""Wall time to a score for raywm and its peers, on the same two cores. It starts Ray.

Each contestant runs alone. Its time goes from the start of its process to the first validation whose mean return
reaches the score, and all play the episodes that raywm's experiment validates on. Steps a second leave out start-up,
validation, and the steps that fill a replay before its first update. Peers are set against raywm's median seed.
"""

import argparse
import os
import signal
from dataclasses import dataclass

from benchmarks.contestants import Row, race_peer, race_raywm
from benchmarks.peers.referee import CORES
from benchmarks.records import write_record
from raywm import seeds
from raywm.runs.loading import load_plan

PEERS = {
    "evotorch-pgpe": "EvoTorch PGPE",
    "sb3-ars": "sb3-contrib ARS",
    "sb3-td3": "Stable-Baselines3 TD3",
    "sb3-sac": "Stable-Baselines3 SAC",
    "sbx-sac": "SBX SAC",
    "rllib-ppo": "RLlib PPO",
    "rllib-sac": "RLlib SAC",
    "tuned_ppo-rl_games": "rl_games PPO with EnvPool",
    "tuned_ppo-sb3": "Stable-Baselines3 PPO with EnvPool and raywm's settings",
}
TUNED_PPO = ("tuned_ppo-rl_games", "tuned_ppo-sb3")


@dataclass(frozen=True)
class Race:
    score: float
    peers: tuple[str, ...] = tuple(name for name in PEERS if name not in ("sbx-sac", *TUNED_PPO))


RACES = {  # By the shipped experiment that raywm enters.
    "swimmer-es": Race(340),
    "halfcheetah-es": Race(3430),
    "hopper-es": Race(3000),
    "hopper-sac": Race(2500, ("sb3-sac", "sbx-sac")),
    "halfcheetah-sac": Race(5000, ("sb3-sac", "sbx-sac")),
    "halfcheetah-ppo": Race(5000, TUNED_PPO),
    "walker2d-ppo": Race(3500, TUNED_PPO),
    "ant-ppo": Race(4000, TUNED_PPO),
    "humanoid-ppo": Race(6000, TUNED_PPO),
}


def median_run(rows: list[Row]) -> Row:
    """The slower of the two in the middle, if there are two. A run that never reached the score is slowest."""
    ordered = sorted(rows, key=lambda row: (not row["reached"], row["seconds"]))
    return ordered[len(ordered) // 2]


def time_ratio(row: Row, ours: Row) -> str:
    """Where only one of the two reached the score, the ratio is a bound."""
    ratio = f"{row['seconds'] / ours['seconds']:.1f}"
    if row["reached"]:
        return ratio if ours["reached"] else f"under {ratio}"
    return f"over {ratio}" if ours["reached"] else ""


def table_row(row: Row, ours: Row) -> Row:
    def whole(key: str) -> int | None:
        return None if row[key] is None else round(row[key])

    return {
        "Contestant": row["contestant"],
        "Seed": row["seed"],
        "Seconds": whole("seconds") if row["reached"] else f"not in {row['seconds']:,.0f}",
        "Over raywm's median": time_ratio(row, ours),
        "Start-up, s": whole("startup_seconds"),
        "Best validation": whole("best_score"),
        "Real steps": row["steps"],
        "Steps a second": whole("steps_per_second"),
    }


def hold(experiment: str, given: argparse.Namespace) -> None:
    race = RACES[experiment]
    settings = load_plan(experiment, given.set).first
    rows: list[Row] = []

    def note(contestant: str, seed: int, row: Row) -> None:
        rows.append({"contestant": contestant, "seed": seed, **row})
        print(experiment, rows[-1], flush=True)

    for seed in given.seeds:
        note("raywm", seed, race_raywm(experiment, race.score, seed, given.set))
    ours = median_run(rows)
    cap = given.cap_factor * ours["seconds"]
    for seed in given.peer_seeds:
        starts = seeds.episodes(seed, seeds.Purpose.VALIDATION, settings.eval.episodes).tolist()
        for peer in race.peers if given.peers is None else given.peers:
            note(PEERS[peer], seed, race_peer(peer, settings.model_dump(mode="json"), race.score, seed, starts, cap))
    if not given.set:
        table = [table_row(row, ours) for row in rows]
        write_record(f"time_to_score-{experiment}", {"score": race.score, "table": table, "runs": rows})


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("experiments", nargs="+", choices=RACES)
    parser.add_argument("--peers", nargs="*", choices=PEERS, help="default: all that the race lists")
    parser.add_argument("--seeds", type=int, nargs="+", default=[0, 1, 2], help="for raywm")
    parser.add_argument("--peer-seeds", type=int, nargs="+", default=[0])
    parser.add_argument("--set", nargs="+", default=[], metavar="KEY=VALUE", help="overrides for raywm; not recorded")
    parser.add_argument("--cap-factor", type=float, default=10, help="a peer gets this many times raywm's seconds")
    given = parser.parse_args()
    os.sched_setaffinity(0, sorted(os.sched_getaffinity(0))[:CORES])
    # No signal reaches a contestant's own session, so these must unwind the stack, which ends it.
    for number in (signal.SIGTERM, signal.SIGHUP):
        if signal.getsignal(number) == signal.SIG_DFL:
            signal.signal(number, signal.default_int_handler)
    for experiment in given.experiments:
        hold(experiment, given)


if __name__ == "__main__":
    main()
