"""How a population's episodes are cut into jobs. Episodes are numbered member by member."""

import itertools
import math
from dataclasses import dataclass

TICK_SECONDS = 75e-6  # What Python takes for one step of a batch, however few its rows.
JOB_SECONDS = 1.5e-3  # What it takes to send a job and open its world.
WASTE = 0.03  # The share of its time that a job may lose to either, for the sake of an even load.
FINE_ROUNDS = 8  # With this many jobs for each worker, the last one is not waited for long.
LONG_SECONDS = 4.0  # A longer job holds up progress, and the end of a trial.
FIRST_ROUNDS = 32  # The most jobs for each worker while nothing has been measured.
FIRST_ROWS = 8  # Of those jobs, in a world that plays many episodes at once.


@dataclass(frozen=True)
class Cost:
    """What a worker takes."""

    step_seconds: float
    episode_seconds: float


def count_jobs(episodes: int, workers: int, width: int, most_rows: int, cost: Cost | None) -> int:
    """The jobs for episodes that may be cut anywhere, in a world that plays up to `width` of them at once."""
    if cost is None:
        rows = max(min(width, FIRST_ROWS), episodes / (FIRST_ROUNDS * workers))
    else:
        # A cheap step is mostly Python's, unless it is shared by many rows.
        wide = min(width, TICK_SECONDS / (WASTE * cost.step_seconds))
        worth_sending = JOB_SECONDS / (WASTE * cost.episode_seconds)
        rows = max(wide, worth_sending, episodes / (FINE_ROUNDS * workers))
        rows = min(rows, LONG_SECONDS / cost.episode_seconds)
        workers = min(workers, math.ceil(episodes * cost.episode_seconds / JOB_SECONDS))
    # A power of two, because a worker keeps a simulator for each width that it has played.
    rounds = 2 ** max(0, round(math.log2(episodes / (workers * rows))))
    while workers * rounds * most_rows < episodes:
        rounds *= 2
    return min(episodes, workers * rounds)


def even_spans(episodes: int, count: int) -> list[slice]:
    edges = [episodes * index // count for index in range(count + 1)]
    return list(itertools.starmap(slice, itertools.pairwise(edges)))


def blocks(members: int, episodes: int, rows: int) -> list[slice]:
    """Even spans of at most `rows` episodes. Each holds whole members, or a part of one member's episodes."""
    across = _even_share(episodes, rows)
    down = _even_share(members, max(1, rows // episodes))
    starts = [member * episodes + each for member in range(0, members, down) for each in range(0, episodes, across)]
    return list(itertools.starmap(slice, itertools.pairwise([*starts, members * episodes])))


def _even_share(total: int, most: int) -> int:
    """The size of the parts, when `total` is cut as evenly as can be into the fewest parts of at most `most`."""
    return math.ceil(total / math.ceil(total / most))
