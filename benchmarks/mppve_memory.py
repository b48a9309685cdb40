"""Peak memory of `humanoid-mppve-paper` as its buffers would be at the end of the run, without the days that it takes.

The buffers are filled with copies of real rows. An iteration at the longest rollouts, with a short fit and a few
updates, and a checkpoint then run on them.
"""

import tempfile
from pathlib import Path

import numpy as np

from benchmarks.growth import build, peak_mb
from benchmarks.records import record_table
from raywm.rollouts.pool import one_thread
from raywm.runs.checkpoints import Checkpoints

PIECE = 10_000  # rows copied at a time, so that filling adds nothing to the peak


def main() -> None:
    rng = np.random.default_rng(0)
    with tempfile.TemporaryDirectory() as scratch, one_thread():
        algorithm = build("humanoid-mppve-paper", {"dynamics.batches": 100}, Path(scratch))
        settings, real, imagined = algorithm.settings, algorithm.real, algorithm.imagined
        while real.steps < settings.random_steps:
            algorithm.step()
        empty = peak_mb()
        for replay in (real.transitions, real.windows):
            played = replay.filled.copy()
            while replay.added < settings.stop.env_steps:
                replay.add(rng.choice(played, PIECE))
        for start in range(0, len(imagined._rows), PIECE):
            imagined._rows.numpy()[start : start + PIECE] = played[0, : algorithm.layout.width]
        imagined._counts[:], real.steps = imagined._slot_size, int(settings.stop.env_steps)
        filled = peak_mb()
        algorithm.refit(algorithm.ensemble)
        algorithm.act_and_learn(3)
        Checkpoints(Path(scratch, "checkpoints")).write(1, algorithm.state())
    buffers = sum(each.nbytes for each in (real.transitions.filled, real.windows.filled, imagined._rows)) / 2**20
    megabytes = {
        "Peak after the warm-up": empty,
        "The full buffers": buffers,
        "Peak once they are full": filled,
        "Peak after an iteration and a checkpoint": peak_mb(),
    }
    record_table("mppve_memory", [{"Memory": name, "MB": round(size)} for name, size in megabytes.items()])


if __name__ == "__main__":
    main()
