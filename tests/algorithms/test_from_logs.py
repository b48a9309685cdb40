import math
import shutil

import numpy as np
import pytest
import torch

import raywm
from raywm.algorithms.base import Host
from raywm.algorithms.mppve.unrolling import sums_to_end
from raywm.algorithms.registry import parse_experiment
from raywm.data.logs import Log
from raywm.data.store import Store
from raywm.data.windows import Windows
from raywm.errors import InputError
from raywm.models.dynamics import Dynamics, Forecast
from raywm.rollouts.pool import LocalPool
from raywm.runs.loading import load_plan
from raywm.worlds.learned.dynamics import limits_of
from tests.control import single_threaded, tiny  # noqa: F401
from tests.helpers import column, held_out, last
from tests.logged import from_frames, from_vectors, record_chase, record_ledge

LEDGE = {"env.id": "tests.toys_control:Ledge"}


@pytest.fixture(scope="module")
def ledge(tmp_path_factory):
    return record_ledge(tmp_path_factory.mktemp("logs") / "steps.parquet")


@pytest.fixture(scope="module")
def chase(tmp_path_factory):
    return record_chase(tmp_path_factory.mktemp("logs") / "chase")


def started(experiment, folder):
    plan = load_plan(experiment)
    plan.check()
    plan.first.take_inputs(Store(folder))
    algorithm = plan.first.build(Host(LocalPool(), Store(folder)))
    algorithm.start()
    return algorithm


def test_sums_to_the_end_stop_at_an_ending():
    sums, later = sums_to_end(
        torch.tensor([[1.0, 1], [2, 2], [4, 4]]), torch.tensor([[0.5, 0.5], [0.5, 0], [0.5, 0.5]])
    )
    assert sums.tolist() == [[3, 2], [4, 2], [4, 4]]
    assert later.tolist() == [[0.125, 0], [0.25, 0], [0.5, 0.5]]


def test_imagined_numbers_may_pass_the_real_ones_except_where_those_are_clipped():
    # Each row is an observation, an action, a reward, an ending and the next observation.
    rows = np.float32([[0, 0, 1, 0, 2], [2, 0, 3, 0, 4], [4, 0, 2, 0, 4]])
    assert limits_of(Windows(1, 1).split(rows)).tolist() == [[-2, 0], [4, 4]]


@pytest.mark.parametrize(("penalty", "rows"), [(0, 8 + 4 + 8), (1, 8 + 4)])
def test_the_critic_also_learns_from_real_steps_unless_there_is_a_penalty(penalty, rows, ledge, tmp_path, monkeypatch):
    experiment = {"algorithm": "mppve", "data": ledge, "stop": {"iterations": 1}, "batch_size": 8, "penalty": penalty}
    core = started(experiment | {"dynamics": {"hidden": [8], "first_batches": 1}}, tmp_path)
    core.step()
    lessons = []
    monkeypatch.setattr(core.learner.critic, "learn", lambda batch, _: lessons.append(batch) or torch.zeros(()))
    real = core.layout.split(torch.tensor(core.log.rows[:8]))
    core.learner.update(torch.tensor(core.log.rows[:8]), np.random.default_rng(0))
    (lesson,) = lessons
    assert len(lesson.actions) == rows
    assert torch.equal(lesson.actions[-8:], real.actions) == (not penalty)
    assert penalty or torch.equal(lesson.discounts[-8:], 0.99 * (1 - real.terminated))


def test_disagreement_and_draws_of_a_forecast():
    means = torch.tensor([[[0.0, 0], [1, 1]], [[2, 14], [1, 1]]])
    forecast = Forecast(means, torch.full_like(means, 4), torch.zeros(2, 2))
    assert forecast.disagreement().tolist() == pytest.approx([5, 0], abs=1e-5)
    assert forecast.draw(torch.tensor([1, 0]), torch.tensor([[1.0, 0], [0, -1]])).tolist() == [[4, 14], [1, -1]]


@pytest.mark.parametrize("rows", [2, 6, 7])
def test_each_dealt_row_gets_the_forecast_of_its_own_elite(rows):
    rng = np.random.default_rng(0)
    scale = np.float32([[0, 0], [1, 1]])
    tree = {"widths": [2, 4, 4], "parameters": rng.normal(size=(3, 32)), "inputs": scale, "targets": scale}
    model = Dynamics(tree | {"bounds": np.float32([[0.5, 0.5], [-10, -10]])}, "cpu", "fp32")
    observations, actions = torch.tensor(rng.normal(size=(2, rows, 1)), dtype=torch.float32)
    order = torch.tensor(rng.permutation(rows))
    elites = order.argsort() // math.ceil(rows / 3)
    wanted = model.forecast(observations, actions).means[elites, torch.arange(rows)]
    assert torch.allclose(model.forecast_dealt(observations, actions, order).means[0], wanted, atol=1e-6)


def test_mppve_learns_through_its_model_unless_it_is_told_of_plans():
    def chosen(read_inputs=True, **changes):
        three_keys = {"algorithm": "mppve", "env": "Pendulum-v1", "stop": {"iterations": 1}}
        settings = parse_experiment(three_keys | changes, read_inputs)
        return settings.gradient, settings.critic.kind, settings.critic.kwargs

    assert chosen() == ("model", "categorical", {"atoms": 51, "limit": 8})
    assert chosen(critic={"kind": "mlp"}) == ("model", "mlp", {})
    assert chosen(plan_length=2) == chosen(gradient="plans") == chosen(read_inputs=False) == ("plans", "mlp", {})


@pytest.mark.parametrize(("algorithm", "changes"), [("sac", {"return_steps": 3}), ("td3", {}), ("mppve", {})])
def test_logs_take_the_place_of_the_warm_up(algorithm, changes, ledge, tmp_path):
    experiment = tiny(algorithm, data=ledge, survival_bonus=0.5, **changes)
    del experiment["random_steps"]
    core = started(experiment, tmp_path)
    log = Log.of(Store(tmp_path))
    assert np.array_equal(core.real.transitions.filled, log.rows - np.float32([0, 0, 0.5, 0, 0]))
    assert len(log) - 2 * len(log.firsts) <= len(core.real.windows) <= len(log)
    done = core.step()
    assert (done.env_steps, done.metrics["dropped_steps"]) == (23, 0)
    assert done.metrics["critic_loss"] > 0


@pytest.mark.parametrize(
    ("changes", "message"),
    [
        ({"algorithm": "sac"}, "env.id: is required. Only mppve and world-models"),
        ({"stop": {"env_steps": 100}}, "stop.env_steps: can never be reached"),
        ({"gradient": "plans"}, "gradient: must be model"),
        ({"dynamics": {"networks": 2, "elites": 2}}, "no network to validate in"),
        ({"env": {"kwargs": {"length": 3}}}, "env.kwargs: needs env.id"),
        ({"env": {"terminated": "tests.toys_control:fell_early"}}, "rule does not fit"),
        ({"env": "Pendulum-v1"}, "data.observations: gives 1 numbers"),
        ({"replay_size": 50}, "replay_size: is too small"),
        ({"data": "nowhere.csv"}, "cannot read .*nowhere.csv"),
    ],
)
def test_what_cannot_work_is_refused(changes, message, ledge):
    with pytest.raises(InputError, match=message):
        load_plan(from_vectors(ledge) | changes).check()


def test_the_penalty_is_the_disagreement_and_the_judges_are_apart(ledge, tmp_path):
    core = started(from_vectors(ledge, batches=5) | {"penalty": 3}, tmp_path)
    core.step()
    elites = core.learner.fitted["model"]["parameters"]
    (judge,) = core.judges["parameters"]
    assert len(elites) == 2
    assert not any(np.array_equal(judge, each) for each in elites)
    penalised = core.learner.unroll(torch.zeros(4, 1), np.random.default_rng(0))
    core.learner._penalty = 1
    milder = core.learner.unroll(torch.zeros(4, 1), np.random.default_rng(0))
    usual = np.sqrt(np.square(core.log.rows[:, 2]).mean())
    assert milder.disagreement.min() > 0.01
    torch.testing.assert_close(milder.rewards - penalised.rewards, 2 * usual * milder.disagreement)


def test_a_budget_that_ends_in_the_fit_leaves_no_untrained_policy(ledge, launch, monkeypatch):
    monkeypatch.setattr("raywm.algorithms.mppve.offline.SLICE_BATCHES", 2)
    with pytest.raises(InputError, match="has no policy yet"):
        launch(from_vectors(ledge, iterations=1, batches=5)).policy()


def test_the_controller_never_trains_in_the_judge(chase, tmp_path):
    def trained(spoil):
        core = started(from_frames(chase), tmp_path / str(spoil))
        while not core.frozen:
            core.step()
        for name, peer in zip(("dreamer", "judge"), core.frozen.peers, strict=True):
            peer["weights"]["outcome.bias"] += [100 * (name == spoil), 0]
        return core.step().returns.mean(), core.evaluate().returns.mean()

    training, validation = trained(None)
    assert trained("judge")[0] == training
    assert trained("judge")[1] > validation + 100
    assert trained("dreamer")[0] > training + 100


@pytest.mark.parametrize("kind", ["vectors", "frames", "online"])
def test_a_resume_needs_no_logs_and_changes_no_bit(kind, ledge, chase, launch, tmp_path, monkeypatch):
    monkeypatch.setattr("raywm.algorithms.mppve.offline.UPDATES", 20)
    data = (shutil.copytree if kind == "frames" else shutil.copy)(
        chase if kind == "frames" else ledge, tmp_path / "data"
    )
    experiment = from_frames(str(data)) if kind == "frames" else from_vectors(str(data), 3, batches=5)
    if kind == "online":
        experiment |= {"env": LEDGE["env.id"], "gradient": "model", "refit_every": 10}
        experiment["dynamics"]["batches"] = 5
    iterations = experiment["stop"]["iterations"]
    whole, part = launch(experiment), launch(experiment, {"stop.iterations": iterations - 1})
    data.rename(tmp_path / "gone")
    assert last(part) != last(whole)
    assert last(raywm.resume(part, {"stop.iterations": iterations})) == last(whole)


@pytest.mark.slow
def test_mppve_learns_from_logs_alone(ledge, launch):
    changes = {"actor_lr": 5e-3, "critic_lr": 5e-3, "eval.episodes": 100}
    run = launch(from_vectors(ledge, iterations=3, batches=400), changes)
    real = run.evaluate(20, overrides=LEDGE)["mean"]
    assert real > 16
    assert run.status()["trials"][0]["best_return"] == pytest.approx(real, abs=2)
    assert not column(run, "env_steps").any()


@pytest.mark.slow
def test_world_models_learns_from_logs_alone(tmp_path, launch):
    experiment = from_frames(record_chase(tmp_path / "chase", 2000), iterations=40, batches=200)
    run = launch(experiment | {"test": {"env": {"id": "toys_pixels.py:Chase"}}, "eval": {"every": 10}})
    assert held_out(run, which="last")["mean"] > 16


@pytest.mark.slow
def test_gradients_through_the_model_learn_online(launch):
    online = {"env": LEDGE["env.id"], "gradient": "model", "random_steps": 200, "refit_every": 100, "data": None}
    experiment = from_vectors(None, iterations=5, batches=300) | online | {"actor_lr": 5e-3, "critic_lr": 5e-3}
    run = launch(experiment, {"dynamics.batches": 50})
    assert held_out(run, which="last")["mean"] > 16
    assert run.metrics["imagined_steps"][-1].as_py() == 300 * 16 * 2


@pytest.mark.slow
@pytest.mark.parametrize("online", [{}, {"env": LEDGE["env.id"], "gradient": "model", "refit_every": 10}])
def test_workers_change_no_bit(online, ledge, launch, shared_ray):
    experiment = from_vectors(ledge, batches=5) | online
    experiment["dynamics"]["batches"] = 5
    alone, spread = launch(experiment), launch(experiment, {"workers": 1})
    assert last(alone) == last(spread)
    assert alone.statuses()[0].eval_return == spread.statuses()[0].eval_return
