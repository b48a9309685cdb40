import copy
import json
import re
import shutil

import numpy as np
import pytest

import raywm
from raywm import seeds
from raywm.algorithms.base import Host
from raywm.algorithms.registry import parse_experiment
from raywm.algorithms.world_models.fitting import learning_rate
from raywm.data.shards import Shard
from raywm.data.store import Store
from raywm.experiments.document import Document
from raywm.models.inference import LocalModels
from raywm.policies.frames import FrameSettings
from raywm.rollouts.pool import LocalPool
from raywm.schedules import Clock, Schedule
from raywm.worlds.learned.latent import Impatient
from raywm.worlds.real.description import describe
from raywm.worlds.settings import EnvSettings
from tests.helpers import TESTS, column, held_out
from tests.toys_pixels import Chase

CHASE = {
    "algorithm": "world-models",
    "env": {"id": "toys_pixels.py:Chase", "max_steps": 20},
    "workers": 0,
    "stop": {"iterations": 35},
    "frames": {"size": 16},
    "collect": {"episodes": 96, "hold": 4},
    "world_model": {
        "latent": 4,
        "width": 8,
        "hidden": 32,
        "mixtures": 2,
        "vae": {"batches": 300, "batch": 32, "learning_rate": 0.003},
        "memory": {"batches": 500, "batch": 16, "learning_rate": 0.01},
    },
    "world": "dream",
    "search": {"method": "cma", "population": 16, "sigma": 0.3},
    "episodes": 8,
    "resources": {"threads": 1},
}
TINY = {
    "env.max_steps": 6,
    "collect.episodes": 3,
    "world_model.vae": {"batches": 3, "batch": 4},
    "world_model.memory": {"batches": 3, "batch": 2},
    "search.population": 4,
    "episodes": 2,
    "eval.episodes": 2,
    "stop.iterations": 6,
}


@pytest.fixture(scope="module")
def dreamer(tmp_path_factory):
    folder = tmp_path_factory.mktemp("dreamer")
    shutil.copy(TESTS / "toys_pixels.py", folder)
    with pytest.MonkeyPatch.context() as patch:
        patch.chdir(folder)
        return raywm.launch(CHASE)


@pytest.fixture(scope="module")
def tiny(tmp_path_factory):
    folder = tmp_path_factory.mktemp("tiny")
    shutil.copy(TESTS / "toys_pixels.py", folder)
    with pytest.MonkeyPatch.context() as patch:
        patch.chdir(folder)
        return raywm.launch(CHASE, TINY)


def last(run):
    """The whole policy file, since a tiny controller can come out the same on another V and M."""
    return run.policy("last").to_bytes()


def notes(run):
    return run.status()["trials"][0]["notes"]


def stages(run):
    return list(dict.fromkeys(zip(column(run, "round").tolist(), column(run, "stage"), strict=True)))


def reusing(run, **changes):
    unsaid = {key: value for key, value in CHASE.items() if key not in ("frames", "world_model")}
    return unsaid | {"world_model": {"from": str(run.path)}, "stop": {"iterations": 2}} | changes


@pytest.mark.slow
def test_a_dream_teaches_only_if_m_is_trained(dreamer, launch):
    untrained = launch(CHASE, {"data": str(dreamer.path), "world_model.memory.batches": 0, "stop.iterations": 27})
    assert stages(untrained) == [(0, "train V"), (0, "encode"), (0, "evolve")]
    assert held_out(dreamer)["mean"] > max(17, held_out(untrained, which="last")["mean"] + 3)


@pytest.mark.slow
def test_v_and_m_beat_their_baselines_on_held_out_episodes(dreamer):
    assert [stage for _, stage in stages(dreamer)] == ["collect", "train V", "encode", "train M", "evolve"]
    for name in ("vae_error", "m_error_1", "m_error_multi"):
        assert column(dreamer, name)[-1] < 0.7 * column(dreamer, f"{name}_baseline")[-1]
    assert not [note for note in notes(dreamer) if "no better" in note]


def test_v_and_m_that_learned_nothing_are_warned_of(tiny):
    said = " ".join(notes(tiny))
    assert re.search(r"V does no better than the mean frame .* world_model\.vae\.batches", said)
    assert re.search(r'M does no better than "nothing changes" .* world_model\.memory\.batches', said)


def test_real_and_imagined_are_counted_apart_and_best_follows_the_real(tiny):
    (trial,) = tiny.status()["trials"]
    assert trial["env_steps"] == 3 * 6
    assert 2 * 4 * 2 <= trial["imagined_steps"] <= 2 * 4 * 2 * 6
    assert trial["best_return"] == column(tiny, "eval_return").max() != column(tiny, "dream_return").max()


def test_the_exported_policy_plays_the_plain_environment_as_validation_did(launch):
    run = launch(CHASE, TINY | {"world": "real", "frames.action_repeat": 3, "env.max_steps": 20, "frames.grey": True})
    returns = [
        run.policy("last").play(Chase(), seed)[0] for seed in seeds.episodes(0, seeds.Purpose.VALIDATION, 2).tolist()
    ]
    assert np.mean(returns) == pytest.approx(column(run, "eval_return")[-1], abs=1e-4)
    assert column(run, "env_steps")[-1] == 3 * 20 + 2 * 4 * 2 * 20


def test_rounds_resume_bit_for_bit_from_the_middle_of_any_stage(launch, monkeypatch):
    monkeypatch.setattr("raywm.algorithms.world_models.algorithm.SLICE_BATCHES", 2)
    monkeypatch.setattr("raywm.algorithms.world_models.algorithm.SHARD_EPISODES", 1)
    settings = TINY | {
        "collect.episodes": 5,
        "rounds": {"count": 2, "generations": 2, "share": 1},
        "policy.kind": "rnn",
        "world_model.memory.dropout": 0.1,
        "dream": {"dropout": 0.1, "start": "anywhere", "max_steps": 3},
    }
    whole, pieces = launch(CHASE, settings | {"stop.iterations": 19}), launch(CHASE, settings | {"stop.iterations": 1})
    for iterations in (3, 6, 8, 10, 12, 14, 16, 19):
        raywm.resume(pieces.path, {"stop.iterations": iterations})
    assert len(stages(whole)) == 10
    assert pieces.policy("last").to_bytes() == whole.policy("last").to_bytes()


@pytest.mark.slow
def test_workers_give_the_same_bits(tiny, launch, shared_ray):
    assert last(launch(CHASE, TINY | {"workers": 2})) == last(tiny)


def test_a_sweep_reuses_v_and_m(tiny, launch):
    run = launch(reusing(tiny, dream={"temperature": {"grid": [0.5, 1.5]}}))
    assert (stages(run), column(run, "env_steps").max()) == ([(0, "evolve")], 0)
    assert len({run.policy("last", trial.id).parameters.tobytes() for trial in run.trials}) == 2
    weights = [each.policy().vision["model"]["weights"]["m.outcome.weight"] for each in (run, tiny)]
    assert np.array_equal(*weights)


def test_z_alone_needs_no_m_and_rendered_frames_serve_as_observations(launch):
    run = launch(CHASE, TINY | {"world": "real", "features": ["z"], "env.id": "toys_pixels.py:RenderedChase"})
    assert [stage for _, stage in stages(run)] == ["collect", "train V", "evolve"]
    assert (run.policy().needs_render, run.policy().network.inputs) == (True, 4)
    assert held_out(run, 1)["lengths"] == [6]


@pytest.mark.parametrize(
    ("changes", "message"),
    [
        ({"world_model.latent": 5}, "latent 4, not 5"),
        ({"frames.size": 32}, "size 16, not 32"),
        ({"world_model.from": "nowhere"}, "no trained world model"),
        ({"world_model.from": None, "data": "nowhere"}, "holds 0 episodes"),
        ({"world_model.from": None, "world_model.memory.reward_head": False}, "no reward head"),
        ({"world_model.from": None, "collect.episodes": 1}, r"collect\.episodes"),
        ({"world_model.from": None, "env.id": "toys.py:Reach"}, "gives no frames"),
        ({"stop.iterations": None, "stop.env_steps": 10**6}, "may never be reached"),
        ({"dream.start": "anywhere"}, "kept only first frames"),
        ({"world_model": {"hidden": 8192, "latent": 16_384, "mixtures": 64}}, r"world_model\.hidden: V .* and M \(26,"),
        ({"world_model": {"from": None, "vae": {"batch": 16_384}}, "frames.size": 512}, r"vae\.batch: .* GiB"),
    ],
)
def test_bad_input_is_refused(tiny, launch, changes, message):
    document = Document(copy.deepcopy(reusing(tiny)))
    for key, value in changes.items():
        document.set(key, value, "")
    with pytest.raises(raywm.InputError, match=message):
        launch(document.values)


def test_a_trial_records_the_simulator_that_auto_chose(tiny):
    recorded = json.loads((tiny.trial().path / "trial.json").read_text())
    assert recorded["experiment"]["env"]["simulator"] == "gymnasium"


def test_too_little_disk_is_said_before_collecting(launch, tmp_path, monkeypatch):
    monkeypatch.setattr(Store, "free_bytes", lambda self: 100)
    with pytest.raises(raywm.InputError, match="GB free"):
        launch(CHASE)
    assert not list(tmp_path.rglob("episodes-*"))


def test_a_damaged_shard_is_named_and_finished_stages_are_kept(launch):
    run = launch(CHASE, TINY | {"collect.episodes": 16, "stop.iterations": 2})
    shard = sorted(run.trial().path.glob("data/episodes-*"))[-1]
    assert Shard(shard, shard).lengths == [6] * 8
    shard.write_bytes(b"rubbish")
    with pytest.raises(raywm.InputError, match=f"{shard.name} is damaged"):
        raywm.resume(run.path, {"stop.iterations": 5})
    shard.unlink()
    assert column(raywm.resume(run.path), "stage").tolist() == ["collect", "train V", "encode", "train M", "evolve"]


def test_a_non_finite_loss_stops_the_run(launch):
    with pytest.raises(raywm.RunError, match="V's loss is"):
        launch(CHASE, TINY | {"world_model.vae.learning_rate": 1e30})


def test_rewards_that_are_not_finite_are_counted_in_collection_and_spare_m(launch):
    run = launch(CHASE, TINY | {"env.id": "toys_pixels.py:SometimesNaN", "collect.episodes": 8})
    first_seeds = seeds.episodes(0, seeds.Purpose.TRAIN, 8, 0, 0, 1)
    assert column(run, "non_finite")[0] == np.count_nonzero(first_seeds % 8 == 0) > 0
    for name in ("collect_return", "m_loss", "train_return_mean"):
        assert np.isfinite(column(run, name)).all()
    assert any("were not finite" in note for note in notes(run))


@pytest.mark.parametrize(("fault", "message"), [("exit", "(?i)exit"), ("hang", "seems to hang")])
def test_an_environment_that_exits_or_hangs_in_collection(launch, fault, message):
    env = {"id": "toys_pixels.py:Faulty", "kwargs": {"fault": fault}, "max_steps": 6}
    with pytest.raises(raywm.RunError, match=message) as caught:
        launch(CHASE, TINY | {"env": env, "resources.deadline": 0.2})
    assert "toys_pixels.py" in str(caught.value)


def test_collection_is_cut_into_episodes_for_many_workers_and_gives_the_same_shards(tiny, tmp_path):
    tiny.code.activate()
    settings = parse_experiment(tiny.trial().record().experiment | {"collect": {"episodes": 11}})

    def collected(workers):
        pool = LocalPool()
        pool.workers = workers
        batches = []
        pool.start = lambda batch: (batches.append(len(batch.jobs)), LocalPool.start(pool, batch))
        store = Store(tmp_path / str(workers))
        steps = settings.build(Host(pool, store)).step().env_steps
        return batches[0], steps, [store.get(name) for name in sorted(store.names())]

    whole, cut = collected(1), collected(16)
    assert (whole[0], cut[0]) == (2, 11)
    assert whole[1:] == cut[1:]
    assert settings.size(settings.described).jobs >= 11


def test_rates_and_the_length_of_a_dream_follow_schedules(launch):
    level = {"iterations": [[0, 0.003]]}
    dream = {"max_steps": {"iterations": [[4, 2], [5, 4]]}, "endings": "expected"}
    run = launch(CHASE, TINY | {"world_model.vae.learning_rate": level, "dream": dream})
    assert column(run, "episode_length").tolist() == [2, 4]
    assert learning_rate(Schedule(iterations=((0, 1.0), (4, 3.0))), Clock(iterations=1), 99, 100) == 1.5


def test_three_keys_choose_the_search_and_a_recorded_or_given_one_stays():
    three_keys = {key: CHASE[key] for key in ("algorithm", "env", "stop")}

    def chosen(experiment, read_inputs=True):
        settings = parse_experiment(experiment, read_inputs=read_inputs)
        return settings.search.method, settings.search.population, settings.policy.normalise

    assert chosen(three_keys) == ("openes", 64, True)
    assert chosen(three_keys | {"policy": {"normalise": False}}) == ("openes", 64, False)
    assert chosen(three_keys | {"search": {"sigma": 0.1}}) == ("openes", 64, True)
    assert chosen(three_keys | {"search": {"population": 16}}) == ("openes", 16, True)
    assert chosen(three_keys | {"search": {"method": "cma"}}) == ("cma", 32, False)
    assert chosen(three_keys, read_inputs=False) == ("cma", 32, False)


def test_three_keys_dream_wherever_a_dream_can_do_what_is_asked(tiny):
    three_keys = {key: CHASE[key] for key in ("algorithm", "env", "stop")}

    def chosen(**changes):
        settings = parse_experiment(three_keys | changes, read_inputs=True)
        return settings.world, settings.dream.start, settings.dream.max_steps, settings.rounds.count

    assert chosen() == chosen(world="dream") == ("dream", "anywhere", 25, 3)
    assert chosen(frames={"action_repeat": 4}) == ("dream", "anywhere", 100, 3)
    assert chosen(dream={"start": "first"}, rounds={"count": 1}) == ("dream", "first", None, 1)
    papers = ("real", "first", None, 1)
    assert chosen(world="real") == chosen(search={"method": "openes"}) == chosen(stop={"env_steps": 1000}) == papers
    assert chosen(world_model={"from": str(tiny.path)}) == papers  # It kept only first frames.


def test_a_trial_begun_in_bf16_goes_on_in_fp32_where_there_is_none(tiny, tmp_path, monkeypatch):
    monkeypatch.setattr("raywm.models.precision.has_bf16", lambda device: True)
    monkeypatch.setattr("raywm.algorithms.world_models.algorithm.has_bf16", lambda device: False)
    tiny.code.activate()
    settings = parse_experiment(tiny.trial().record().experiment)
    algorithm = settings.build(Host(LocalPool(), Store(tmp_path)))
    assert algorithm.arenas.reference(algorithm.model.tree()).precision == "auto"
    algorithm.load(algorithm.state())
    assert algorithm.model.precision == "fp32"
    assert "goes on in fp32" in algorithm.step().warnings[0]


def test_giving_up_early_does_not_pay():
    world = Impatient(describe(EnvSettings(id="MountainCar-v0")).world, patience=3, actions_left=200).open(
        LocalModels()
    )
    world.reset(np.array([0]), np.array([0]))
    steps = [world.step(np.zeros((1, 3))) for _ in range(3)]
    assert (sum(step[1][0] for step in steps), [step[3][0] for step in steps]) == (-200, [False, False, True])


@pytest.mark.parametrize(
    ("changes", "ends"),
    [({}, True), ({"world": "real"}, False), ({"patience": {"steps": 2, "terminates": False}}, False)],
)
def test_running_out_of_patience_is_recorded_as_an_ending_for_a_dream(changes, ends, launch):
    idle = {"env": {"id": "MountainCar-v0", "max_steps": 6}, "patience": 2, "stop.iterations": 1}
    run = launch(CHASE, TINY | idle | changes)
    (file,) = run.path.glob("trials/*/data/episodes-*")
    recorded = [(len(episode.rewards), episode.terminated) for episode in Shard(file, file).episodes()]
    assert recorded == [(2, ends)] * 3


def test_shards_take_the_levels_of_noise_in_turn(launch):
    def second_round(noise):
        rounds = {"count": 2, "generations": 1, "share": 1}
        changes = {"collect": {"episodes": 16, "noise": noise}, "rounds": rounds, "stop.iterations": 6}
        files = sorted(launch(CHASE, TINY | changes).path.glob("trials/*/data/episodes-001-*"))
        return [file.read_bytes() for file in files]

    quiet, noisy = second_round(0), second_round(0.5)
    assert second_round([0, 0.5]) == [quiet[0], noisy[1]] != quiet


@pytest.mark.parametrize(
    ("name", "module", "path"),
    [
        ("CarRacing-v3", "envpool", "envpool"),
        ("VizdoomTakeCover-v1", "vizdoom", "doom"),
        ("retro:Airstriker-Genesis-v0", "stable_retro", "gymnasium"),
    ],
)
def test_pixel_simulators_repeat_from_a_seed_and_count_real_steps(name, module, path, tmp_path, monkeypatch):
    pytest.importorskip(module)
    monkeypatch.chdir(tmp_path)
    described = describe(EnvSettings(id=name, max_steps=10), frames=FrameSettings(action_repeat=4))
    assert described.world.simulator_name == path
    world, played = described.world.open(LocalModels()), []
    for seed in (8, 12, 8):
        world.reset(np.array([seed]), np.array([seed]))
        played.append([world.step(np.full((1, described.actions.size), 0.3, np.float32)) for _ in range(3)][-1])
    assert (world.steps, played[2][3].tolist(), played[2][0].shape) == (10, [True], (1, 64, 64, 3))
    assert np.array_equal(played[0][0], played[2][0])
