"""Processor time and peak memory of reading and checking a log, at one and at ten million rows.

python -m benchmarks.log_loading
"""

import multiprocessing
import resource
import tempfile
import time
from concurrent.futures import ProcessPoolExecutor
from pathlib import Path

import numpy as np
import pyarrow as pa
import pyarrow.csv
import pyarrow.parquet as pq

from benchmarks.records import record_table
from raywm.data.log_files import LogFile
from raywm.data.log_settings import LogSettings

OBSERVATIONS = ("x", "y", "speed")


def write(path: Path, rows: int) -> None:
    episode, step = np.divmod(np.arange(rows), 200)
    rng = np.random.default_rng(0)
    numbers = {name: rng.standard_normal(rows, np.float32) for name in (*OBSERVATIONS, "action", "reward")}
    table = pa.table({"episode": episode, "step": step, **numbers})
    (pyarrow.csv.write_csv if path.suffix == ".csv" else pq.write_table)(table, path)


def load(path: Path) -> dict:
    began = time.process_time()
    file = LogFile(LogSettings(path=str(path), observations=OBSERVATIONS))
    file.log(*file.spaces())
    return {
        "File, MB": round(path.stat().st_size / 2**20),
        "Processor seconds": round(time.process_time() - began, 1),
        "Peak memory, MB": round(resource.getrusage(resource.RUSAGE_SELF).ru_maxrss / 1024),
    }


def main() -> None:
    table = []
    # Each task gets a new process, so that its peak is its own.
    pool = ProcessPoolExecutor(1, multiprocessing.get_context("spawn"), max_tasks_per_child=1)
    with tempfile.TemporaryDirectory() as scratch, pool:
        for form in ("CSV", "Parquet"):
            for rows in (10**6, 10**7):
                path = Path(scratch, f"log.{form.lower()}")
                pool.submit(write, path, rows).result()
                table.append({"Form": form, "Rows": rows} | pool.submit(load, path).result())
    record_table("log_loading", table)


if __name__ == "__main__":
    main()
