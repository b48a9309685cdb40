import os
import random
import signal
from concurrent.futures import ThreadPoolExecutor

import pytest

import raywm
from raywm.runs.run import TrialFolder
from tests.distributed.tuning.watching import until
from tests.helpers import last, toy

pytestmark = pytest.mark.cluster  # too slow for `make test`: every kill restarts a process


def test_twenty_random_kills_change_nothing(shared_ray, write, tmp_path):
    gate, out, rng = tmp_path / "gate", tmp_path / "run", random.Random(0)
    env = {"id": "toys_gated.py:Gated", "max_steps": 20, "kwargs": {"gate": str(gate), "seconds": 0.1}}
    experiment = write(toy(env=env, workers=3, stop={"iterations": 40}, checkpoint={"every": 0}))
    trial, killed, drivers = TrialFolder(out / "trials" / "seed0"), set(), set(rng.sample(range(20), 2))

    def driver():
        return int(trial.lock.read_text().removeprefix("pid ") or 0)

    def busy_workers():
        """Those that begin an episode from now on, and so are killed in a job."""
        gate.write_text("")
        return sorted(until(lambda: {int(line.split()[1]) for line in gate.read_text().splitlines()} - killed))

    def kill_one(index):
        if index % 4 == 0:  # or one job could lose six workers in a row, and be blamed for it
            reached = trial.status().iteration
            until(lambda: trial.status().iteration > reached)
        workers = busy_workers()
        # An empty lock reads as 0, and a signal to 0 would reach this whole process group.
        victim = until(driver) if index in drivers else rng.choice(workers)
        os.kill(victim, signal.SIGKILL)
        killed.add(victim)
        if index in drivers:  # its workers go with it
            until(lambda: driver() not in (0, victim))

    def kill():
        try:
            until((trial.path / "status.json").exists)
            for index in range(20):
                kill_one(index)
        finally:
            gate.unlink()

    gate.touch()
    with ThreadPoolExecutor(1) as thread:
        killing = thread.submit(kill)
        run = raywm.launch(experiment, out=out)
        assert killing.done()
        killing.result()
    assert run.metrics["iteration"].to_pylist() == list(range(1, 41))
    assert last(run) == last(raywm.launch(experiment, {"workers": 0}, tmp_path / "calm"))


def test_a_driver_that_always_dies_is_given_up(shared_ray, write, tmp_path):
    write(
        "import os\n"
        "from raywm.algorithms.es.settings import ESExperiment\n"
        "class Doomed(ESExperiment):\n"
        "    def build(self, host):\n"
        "        os._exit(1)\n",
        "doomed.py",
    )
    with pytest.raises(raywm.RunError, match="driver died"):
        raywm.launch(write(toy(algorithm="doomed.py:Doomed", workers=1)), out=tmp_path / "run")
