import importlib.util

import pytest

import raywm
from raywm.algorithms import Experiment
from raywm.experiments.shipped import shipped
from raywm.runs.loading import load_plan
from raywm.runs.progress import Progress
from tests.helpers import toy

GOOD = "algorithm: es\nenv: {id: Swimmer-v5}\nstop: {iterations: 1}\n"


@pytest.mark.parametrize(
    ("text", "message"),
    [
        (GOOD + "search:\n  sgima: 0.1", r"yaml:5: search\.sgima: unknown setting\. Did you mean sigma"),
        (GOOD + "polcy: {}", r"yaml:4: polcy: .*Did you mean policy"),
        (GOOD + "stop: {minutes: 1}", r"yaml:4: stop: is given twice"),
        (GOOD + "search: {population: 7}", r"yaml:4: search\.population: must be even.*Use 8"),
        (GOOD + "search: {population: 1e9}", r"yaml:4: search\.population.*1000000"),
        (GOOD + "search: {sigma: -1}", r"yaml:4: search\.sigma: should be greater than 0; got -1"),
        (GOOD + "search: {sigma: true}", r"search\.sigma: cannot be true"),
        (GOOD + "search: {sigma: .inf}", r"search\.sigma: should be a finite"),
        (GOOD + "search: {method: cmaes}", r"search\.method.*Did you mean cma"),
        (GOOD + "search: {method: cma, top: 3}", r"search\.top: unknown setting"),
        (GOOD + "search: ars", r"yaml:4: search: should be a group"),
        (GOOD + "workers: many", r"yaml:4: workers: .*auto"),
        (GOOD + "workers: 5000", r"yaml:4: workers: wants 5000 CPUs; \d+ are available"),
        (GOOD + "resources: {gpus: 1}", r"resources\.gpus: es has nothing"),
        (GOOD + "policy: {hidden: [256, 256]}\nsearch: {method: cma}", r"yaml:5: .* GB a matrix.*diagonal: true"),
        (
            GOOD + "policy: {hidden: [2000, 2000]}\nsearch: {method: cma, diagonal: true, population: 256}",
            "GiB.*openes",
        ),
        (GOOD + "policy: {hidden: [60000, 60000]}", "policy: has .* the limit"),
        (GOOD + "policy: {init: nowhere.safetensors}", r"yaml:4: policy\.init: cannot read"),
        (GOOD + "seeds: [1, 1]", "repeats a seed"),
        (
            GOOD + "search: {sigma: {uniform: [0.1, 1]}}\ntune: {samples: 9000}\nseeds: [0, 1]",
            "18,000 trials; the limit",
        ),
        (GOOD.replace("iterations", "imagined_steps"), r"yaml:3: stop\.imagined_steps: can never be reached"),
        (GOOD.replace("iterations: 1", ""), "yaml:3: stop: needs at least one"),
        (GOOD.replace("stop: {iterations: 1}", ""), "stop: is required"),
        (GOOD.replace("Swimmer-v5", "hopper-v5"), r"yaml:2: env\.id: .*Did you mean Hopper-v5"),
        (GOOD.replace("Swimmer-v5", "Hopper-v3"), r"yaml:2: env\.id: .*Use Hopper-v5"),
        (GOOD.replace("Swimmer-v5", "Swimmer-v5, kwargs: {speed: 1}"), r"yaml:2: env\.kwargs: .*speed"),
        (GOOD.replace("Swimmer-v5", "Swimmer-v5, wrappers: [ClipActon]"), "Did you mean ClipAction"),
        (GOOD.replace("Swimmer-v5", "'absent.py:Env'"), r"yaml:2: env\.id: there is no absent\.py"),
        (GOOD.replace("Swimmer-v5", "'toys.py:Raech'"), "Did you mean Reach"),
        (GOOD.replace("algorithm: es", "algorithm: maml"), r"yaml:1: algorithm: .*es-maml"),
    ],
)
def test_a_bad_experiment_is_refused_with_its_place_and_remedy(write, tmp_path, monkeypatch, text, message):
    monkeypatch.setattr("raywm.distributed.tuning.runtime.running_cluster", lambda: None)
    with pytest.raises(raywm.InputError, match=message):
        raywm.launch(write(text), out=tmp_path / "run")
    assert not (tmp_path / "run").exists()


def test_an_environment_that_never_ends_is_refused(write, tmp_path):
    path = write(GOOD.replace("Swimmer-v5", "'toys.py:Reach', kwargs: {length: -1}") + "workers: 0")
    with pytest.raises(raywm.InputError, match=r"env\.max_steps"):
        raywm.launch(path, out=tmp_path / "run")


def test_numbers_are_numbers_wherever_they_are_written(write):
    text = "algorithm: es\nenv: {id: X, kwargs: {a: 1e-3}}\nstop: {env_steps: 1e6}\nsearch: {sigma: {grid: [1e-3, 1]}}"
    first = load_plan(write(text), ["stop.iterations=1_000", "env.kwargs.b=2e3"]).first
    assert (first.stop.env_steps, first.stop.iterations, first.search.sigma) == (10**6, 1000, 0.001)
    assert first.env.kwargs == {"a": 0.001, "b": 2000}


def test_an_override_adds_a_stop_and_null_removes_one(write):
    assert load_plan(write(GOOD), ["stop={minutes: 2}"]).first.stop.iterations == 1
    stop = load_plan(write(GOOD), ["stop.minutes=2", "stop.iterations=null"]).first.stop
    assert (stop.minutes, stop.iterations) == (2, None)
    with pytest.raises(raywm.InputError, match=r"search\.sigma=0: search\.sigma"):
        load_plan(write(GOOD), ["search.sigma=0"])


@pytest.mark.parametrize("name", shipped())
def test_every_shipped_experiment_is_valid(name, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    plan = load_plan(name)
    for marker, module in (("CarRacing", "Box2D"), ("Vizdoom", "vizdoom"), ("retro:", "stable_retro")):
        if marker in plan.first.env.id and not importlib.util.find_spec(module):
            pytest.skip(f"{module} is not installed")
    assert plan.check()[1].parameters > 0


@pytest.mark.parametrize(
    ("settings", "idle"),
    [
        ("algorithm: es", True),
        ("algorithm: cem-rl", True),
        ("algorithm: world-models\nworld: dream", True),
        ("algorithm: mppve", False),
        ("algorithm: sac", True),
    ],
)
def test_a_termination_rule_that_nothing_reads_is_remarked_on(write, settings, idle):
    path = write(f"env: {{id: Hopper-v5, terminated: 'rules:fell'}}\nstop: {{iterations: 1}}\n{settings}")
    assert ("yaml:1: env.terminated: has no effect" in (load_plan(path).remark or "")) == idle
    assert load_plan(path, ["env.terminated=null"]).remark is None


@pytest.mark.parametrize(
    ("changes", "remark"),
    [
        ({"tail": 0.5}, "tail: has no effect without objective: cvar"),
        ({"tail": 0.25}, None),
        ({"tail": 0.5, "episodes": 2, "objective": {"grid": ["mean", "cvar"]}}, None),
        ({"search": {"method": "pgpe", "momentum": {"grid": [0.9, 0.5]}}}, "search.momentum: has no effect without"),
        ({"search": {"method": "pgpe", "momentum": 0.5, "optimizer": "clipup"}}, None),
    ],
)
def test_a_setting_that_needs_another_is_remarked_on(write, changes, remark):
    said = load_plan(write(toy(**changes))).remark
    assert remark in said if remark else said is None


def test_the_remark_is_made_once_in_a_run(write, tmp_path):
    path, said, progress = write(toy(seeds=[0, 1])), [], Progress()
    progress.say = said.append
    run = raywm.launch(path, {"env.terminated": "rules:fell"}, tmp_path / "run", progress=progress)
    raywm.resume(run.path, {"stop.iterations": 5}, progress=progress)
    assert sum("env.terminated: has no effect" in line for line in said) == 1


@pytest.mark.parametrize("override", ["search.method=cma", "search={method: cma}"])
def test_another_search_keeps_only_the_files_settings_that_it_has(override):
    assert load_plan("swimmer-es", [override]).first.search.population == 16
    with pytest.raises(raywm.InputError, match=r"search\.top: unknown"):
        load_plan("swimmer-es", ["search.top=2", override])


@pytest.mark.parametrize("kwargs", [{"grid": [5, 5]}, {"layout": {"grid": 5}}, {"choice": "left"}])
def test_an_argument_that_is_named_like_a_search_space_arrives_as_written(kwargs):
    plan = load_plan({"algorithm": "es", "env": {"id": "CartPole-v1", "kwargs": kwargs}, "stop": {"iterations": 1}})
    assert (plan.spaces, plan.first.env.kwargs) == ({}, kwargs)


def test_a_launch_parses_its_settings_once(launch, monkeypatch):
    parsed = []
    parse = Experiment.parse.__func__
    monkeypatch.setattr(Experiment, "parse", classmethod(lambda cls, given: parsed.append(cls) or parse(cls, given)))
    run = launch(toy(seeds=[0, 1]))
    assert [status.iteration for status in run.statuses()] == [4, 4]
    assert len(parsed) == 1


@pytest.mark.parametrize(("variable", "threads"), [("1", 1), ("2,1", 2), ("64", 8), ("", 4)])
def test_the_learners_threads_obey_omp_num_threads(monkeypatch, variable, threads):
    monkeypatch.setattr("raywm.machine.cores", lambda: 8)
    monkeypatch.setenv("OMP_NUM_THREADS", variable)
    plan = load_plan({"algorithm": "sac", "env": "Pendulum-v1", "stop": {"iterations": 1}})
    assert plan.resolve({}).resources.threads == threads


COMPARISON = {
    "algorithm": {"grid": ["ppo", "sac", "es"]},
    "env": {"id": "Pendulum-v1", "max_steps": 10},
    "workers": 0,
    "stop": {"env_steps": 400},
    "eval": {"episodes": 1},
    **{"envs": 2, "segment_steps": 10, "iteration_steps": 20, "search": {"method": "ars", "population": 2}},
}


def test_compared_algorithms_take_their_own_settings_and_validate_at_the_same_steps(launch):
    with pytest.warns(UserWarning, match="search: is not a setting of ppo or sac"):
        run = launch(COMPARISON)
    assert [trial.record().experiment["algorithm"] for trial in run.trials] == ["ppo", "sac", "es"]
    for trial in run.trials:
        validated = trial.metrics.select(["env_steps", "eval_return"]).drop_null()
        assert validated["env_steps"].to_pylist() == list(range(20, 401, 20))


def test_a_key_that_none_of_the_compared_algorithms_has_is_refused():
    with pytest.raises(raywm.InputError, match="gama: unknown setting"):
        load_plan(COMPARISON | {"gama": 0.9}).check()
    with pytest.raises(raywm.InputError, match=r"search\.sigmaa: unknown setting"):
        load_plan(COMPARISON | {"search": {"method": "ars", "sigmaa": 0.1}}).check()
