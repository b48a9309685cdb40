import random
import tempfile
from pathlib import Path
from types import SimpleNamespace

import pytest

import raywm
from raywm.distributed.tuning.schedulers import make_scheduler
from raywm.distributed.tuning.trainable import mutated
from raywm.runs.loading import load_plan
from raywm.runs.session import Session
from tests.distributed.tuning.watching import Listener
from tests.helpers import toy


class FakeTrial:
    def __init__(self, name):
        self.trial_id = self.custom_trial_name = self.experiment_tag = name
        self.config, self.evaluated_params = {"raywm_group": name}, {}
        self.status, self.env_steps = "PENDING", 0
        manager = SimpleNamespace(checkpoint_config=SimpleNamespace(num_to_keep=3))
        self.run_metadata = SimpleNamespace(checkpoint_manager=manager)

    def is_finished(self):
        return self.status == "TERMINATED"


class FakeTune:
    """Runs fake trials one at a time under the real scheduler."""

    search_alg = None

    def __init__(self, session):
        self.scheduler = make_scheduler(session)
        self.trials = [FakeTrial(trial.record().configuration) for trial in session.run.trials]
        self.rounds = []  # Each trial's steps when they were compared.
        self.scheduler._checkpoint_or_exploit = self._note_a_round
        for trial in self.trials:
            self.scheduler.on_trial_add(self, trial)

    def _note_a_round(self, trial, *_):
        if trial is self.trials[0]:
            self.rounds.append([each.env_steps for each in self.get_live_trials()])

    def get_trials(self):
        return self.trials

    def get_live_trials(self):
        return {trial for trial in self.trials if not trial.is_finished()}

    def run(self, strides, budgets):
        while self.get_live_trials():
            trial = self.scheduler.choose_trial_to_run(self)
            index = self.trials.index(trial)
            trial.status = "RUNNING"
            while trial.status == "RUNNING":
                trial.env_steps += strides[index]
                result = {"env_steps": trial.env_steps, "score": index}
                if trial.env_steps >= budgets[index]:
                    trial.status = "TERMINATED"
                elif self.scheduler.on_trial_result(self, trial, result) != "CONTINUE":
                    trial.status = "PAUSED"


@pytest.fixture
def make_session(write, tmp_path):
    made = []

    def make(search, samples=3):
        tune = {"scheduler": "pbt", "interval": 1000, "samples": samples}
        made.append(Session.create(load_plan(write(toy(search=search, tune=tune, workers=1))), tmp_path / "run"))
        return made[-1]

    yield make
    made[0].close()


@pytest.mark.parametrize("strides", [(170, 230, 410), (333, 334, 999), (100, 2500, 700)])
def test_trials_are_compared_within_one_validation_of_each_other(make_session, strides):
    tune = FakeTune(make_session({"sigma": {"uniform": [0.01, 0.5]}}))
    tune.run(strides, [40_000] * 3)
    assert len(tune.rounds) >= 39_000 // (1000 + max(strides))
    assert all(max(steps) - min(steps) < max(strides) for steps in tune.rounds)
    if max(strides) < 1000:
        assert [{each // 1000 for each in steps} for steps in tune.rounds] == [{n} for n in range(1, 40)]


def test_the_others_go_on_when_a_trial_ends_in_mid_round(make_session):
    tune = FakeTune(make_session({"sigma": {"uniform": [0.01, 0.5]}}))
    tune.run([500] * 3, [4000, 4000, 1500])
    assert [trial.env_steps for trial in tune.trials] == [4000, 4000, 1500]


def test_every_mutation_is_valid_and_within_its_space(make_session):
    random.seed(0)
    space = {"method": "ars", "population": {"randint": [4, 40]}, "sigma": {"uniform": [0.1, 0.2]}}
    session = make_session(space | {"population": {"choice": [20]}}, samples=2)
    session.plan = load_plan(toy(env="Pendulum-v1", search=space, tune=session.plan.tune.dump(), workers=1))
    tune = FakeTune(session)
    configs = [tune.scheduler._get_new_config(*tune.trials)[0] for _ in range(40)]
    populations = {config["search.population"] for config in configs}
    assert len(populations) > 2
    assert all(population % 2 == 0 for population in populations)
    assert all(0.1 <= config["search.sigma"] <= 0.2 for config in configs)
    with pytest.raises(raywm.InputError, match="even"):
        mutated(session.run.trials[0].record(), {"search.population": 7})


@pytest.mark.slow
def test_pbt_copies_states_applies_mutations_and_keeps_few_checkpoints(shared_ray, write, tmp_path, monkeypatch):
    monkeypatch.setattr(tempfile, "tempdir", str(tmp_path))
    kept = []

    class Counting(Listener):
        def update(self, status):
            super().update(status)
            folders = Path(tmp_path).glob("raywm-tune-*/raywm/*/")
            kept.extend(len(list(folder.glob("checkpoint_*"))) for folder in folders)

    search = {"population": 8, "sigma": {"loguniform": [0.01, 0.5]}, "sigma_decay": 1.0}
    tune = {"scheduler": "pbt", "samples": 2, "interval": 160}
    experiment = toy(search=search, tune=tune, workers=1, stop={"env_steps": 1280}, eval={"every": 1, "episodes": 3})
    listener = Counting()
    run = raywm.launch(write(experiment), out=tmp_path / "run", progress=listener)
    assert {(status.state, status.env_steps) for status in run.statuses()} == {("done", 1280)}
    assert 3 <= max(kept) <= 4  # Tune deletes the oldest just after it has written the newest.
    sigmas = {trial.id: trial.metrics["sigma"].to_pylist() for trial in run.trials}
    assert any(len(set(history)) > 1 for history in sigmas.values())
    assert any("Took the state of" in line for line in listener.notes)
    assert any(trial.record().donor for trial in run.trials)
    for trial in run.trials:
        assert trial.metrics["iteration"].to_pylist() == list(range(1, 9))
        assert sigmas[trial.id][-1] == trial.record().values["search.sigma"]
        assert all(0.01 <= sigma <= 0.5 for sigma in sigmas[trial.id])
