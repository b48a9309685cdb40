from dataclasses import dataclass

import numpy as np
import psutil
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from raywm import seeds, spaces, stored
from raywm.errors import InputError
from raywm.models.inference import LocalModels
from raywm.policies.choice import Chooser
from raywm.rollouts.pool import LocalPool
from raywm.rollouts.streams import Decision, RandomActor, Streams, count_blocks, natural_envs
from raywm.worlds.real import instances
from raywm.worlds.real.description import describe
from raywm.worlds.real.make import make_env
from raywm.worlds.settings import EnvSettings, TaskSettings

TOYS = "tests.toys_streams"
SEED = 7
MODES = ["NEXT_STEP", "SAME_STEP", "DISABLED"]
COLUMNS = ["actions", "rewards", "terminated", "truncated", "valid", "ages", "next_observations"]
HEAVIER = {"mass": [0.5, 2], "oracle": True}
WORLDS = {
    "stock": ({"id": "CartPole-v1"}, None),
    "one a process": ({"id": f"{TOYS}:Exclusive"}, None),
    "global draws": ({"id": f"{TOYS}:GlobalDraws", "lockstep": True}, None),
    "hopper": ({"id": "Hopper-v5"}, None),
    "humanoid with tasks": ({"id": "Humanoid-v5"}, HEAVIER),
    "robot": ({"id": "raywm/quadruped.xml", "kwargs": {"action_delay": 2, "push": 1, "sensor_noise": 0.1}}, None),
    "own task": ({"id": f"{TOYS}:Steers"}, None),
    "task that counts": ({"id": f"{TOYS}:CountsSteps", "max_steps": 9}, None),
    "task with a list": ({"id": f"{TOYS}:KeepsAList", "max_steps": 9}, None),
}
VECTORS = {f"{name} {mode}": (name, mode) for name in ("Counters", "walks") for mode in MODES}
ALL_WORLDS = WORLDS | {
    label: ({"id": f"{TOYS}:{name}", "kwargs": {"mode": mode}}, None) for label, (name, mode) in VECTORS.items()
}


def world_of(env, tasks=None):
    return describe(EnvSettings.parse(env), tasks and TaskSettings.parse(tasks)).world


def streams_of(env, tasks=None, envs=3, **options):
    return Streams(world_of(env, tasks), envs, SEED, LocalPool(), **options)


def run(streams, steps, max_steps=None):
    return streams.advance(RandomActor(), steps, max_steps).result()


def joined(segments, name):
    return np.concatenate([getattr(segment, name) for segment in segments])


def assert_same_steps(first, second):
    for name in COLUMNS:
        np.testing.assert_array_equal(joined(first, name), joined(second, name), name)
    episodes = [[episode[1:] for segment in each for episode in segment.finished] for each in (first, second)]
    assert episodes[0] == episodes[1]


def test_staggered_rows_end_their_first_episodes_in_turn_and_then_play_whole_ones():
    streams = streams_of({"id": "Pendulum-v1", "max_steps": 12}, envs=4, staggered=True)
    finished = run(streams, 15).finished
    assert [(each.row, each.length, each.is_whole) for each in finished] == [
        (1, 3, False),
        (2, 6, False),
        (3, 9, False),
        (0, 12, True),
        (1, 12, True),
    ]


def validate(world):
    """What any other job does to the process's environments."""
    played = world.open(LocalModels())
    played.reset(np.array([1]), np.array([1]))
    np.random.seed(1)


@pytest.mark.parametrize("name", WORLDS)
def test_each_row_plays_the_episodes_of_the_plain_environment(name):
    env, tasks = WORLDS[name]
    streams = streams_of(env, tasks)
    segment = run(streams, 45, max_steps=30)
    instances.close_all()
    plain = make_env(EnvSettings.parse(env), tasks and TaskSettings.parse(tasks))
    legal = spaces.Actions(plain.action_space).legal
    for row in range(3):
        episodes = iter(episode for episode in segment.finished if episode.row == row)
        number = 0
        for step in range(45):
            if segment.ages[step, row] == 0:
                seed = seeds.episode(SEED, seeds.Purpose.TRAIN, number, row)
                observation, _ = plain.reset(seed=seed, options={"task": plain.task(seed)} if tasks else None)
                number += 1
                total = 0.0
            np.testing.assert_allclose(segment.observations[step, row], observation, atol=1e-9)
            observation, reward, terminated, truncated, _ = plain.step(legal(segment.actions[step, row]))
            total += reward
            np.testing.assert_allclose(segment.next_observations[step, row], observation, atol=1e-9)
            assert segment.terminated[step, row] == terminated
            assert segment.truncated[step, row] == (truncated or segment.ages[step, row] == 29)
            if segment.ended[step, row]:
                assert next(episodes)[:4] == (step, row, pytest.approx(total, abs=1e-4), segment.ages[step, row] + 1)
        assert number > 1
    plain.close()
    assert (segment.env_steps, segment.replayed_steps) == (135, 0)


@pytest.mark.parametrize("name", ALL_WORLDS)
def test_other_jobs_a_lost_process_and_a_checkpoint_change_no_bit(name):
    env, tasks = ALL_WORLDS[name]
    unbroken = streams_of(env, tasks)
    expected = [run(unbroken, 11, max_steps) for max_steps in (30, 30, 5, 30, 30)]
    instances.close_all()

    streams = streams_of(env, tasks)
    segments = [run(streams, 11, 30)]
    validate(world_of(env, tasks))
    segments += [run(streams, 11, 30), run(streams, 11, 5)]
    assert sum(segment.replayed_steps for segment in segments) == 0
    instances.close_all()
    segments.append(run(streams, 11, 30))
    resumed = streams_of(env, tasks) if name != "one a process" else streams
    resumed.load(stored.unpack("checkpoint", stored.pack("checkpoint", streams.state()), "test"))
    segments.append(run(resumed, 11, 30))
    assert_same_steps(expected, segments)
    assert [segment.env_steps for segment in segments] == [segment.valid.sum() for segment in expected]
    if name in WORLDS:
        saves = name in ("hopper", "humanoid with tasks", "robot", "own task")
        assert segments[-1].replayed_steps == (0 if saves else segments[-1].ages[0].sum())


@settings(max_examples=15)
@given(st.sampled_from(["stock", "hopper"]), st.integers(1, 5), st.lists(st.integers(1, 69), max_size=3, unique=True))
def test_any_cut_into_blocks_and_segments_gives_the_same_steps(name, block, cuts):
    whole = run(streams_of(*WORLDS[name], envs=5, block=5), 70)
    streams = streams_of(*WORLDS[name], envs=5, block=block)
    assert_same_steps([whole], [run(streams, int(steps)) for steps in np.diff([0, *sorted(cuts), 70])])
    instances.close_all()


@pytest.mark.parametrize("name", ["stock", "one a process", "hopper"])
def test_given_actions_take_the_steps_that_an_actor_takes(name):
    expected = run(streams_of(*WORLDS[name], envs=1), 40)
    streams = streams_of(*WORLDS[name], envs=1)
    segments = []
    for step, actions in enumerate(expected.actions):
        np.testing.assert_array_equal(streams.observe(), expected.observations[step])
        segments.append(streams.step(actions))
        validate(world_of(*WORLDS[name]))
    assert_same_steps([expected], segments)
    assert sum(segment.replayed_steps for segment in segments) == 0


def test_every_real_step_is_counted_and_reaches_the_environments_open_log(tmp_path):
    log = tmp_path / "steps"
    streams = streams_of({"id": f"{TOYS}:Exclusive", "kwargs": {"log": str(log)}})
    segments = [run(streams, 5)]
    instances.close_all()
    segments.append(run(streams, 5))
    streams.close()
    assert segments[1].replayed_steps > 0
    assert len(log.read_text().split()) == 30 + segments[1].replayed_steps


def test_the_history_is_sent_only_to_a_process_that_lacks_the_block():
    sent = []

    class Watching(LocalPool):
        def submit(self, job, worker=None):
            sent.append(len(job.recovery.actions) if job.recovery else 0)
            return super().submit(job, worker)

    streams = Streams(world_of({"id": "Pendulum-v1"}), 1, SEED, Watching())
    for _ in range(3):
        run(streams, 90)
    instances.close_all()
    run(streams, 90)
    assert sent == [0, 0, 0, 0, 70]


def test_an_episode_that_its_seed_does_not_decide_is_given_up_without_a_replay():
    streams = streams_of({"id": f"{TOYS}:Unseeded"}, envs=1)
    streams.step(np.zeros((1, 1)))
    instances.close_all()
    segment = streams.step(np.zeros((1, 1)))
    assert (segment.ages[0, 0], segment.observations[0, 0, 1], segment.replayed_steps) == (0, 0, 0)


def test_a_rig_that_allows_one_client_in_all_is_shared_and_its_replays_are_counted(tmp_path):
    env = {"id": f"{TOYS}:OnePerMachine", "kwargs": {"lock": str(tmp_path / "lock")}}
    streams = streams_of(env, envs=1)
    first = run(streams, 2)
    validate(world_of(env))
    second = run(streams, 2)
    assert second.replayed_steps == 2
    np.testing.assert_array_equal(second.observations[0], first.observations[-1])


def test_an_environment_that_exits_inside_a_segment_changes_no_bit(tmp_path):
    trigger = tmp_path / "trigger"
    env = {"id": f"{TOYS}:ExitsOnce", "kwargs": {"trigger": str(trigger)}}
    expected = run(streams_of(env), 12)
    trigger.touch()
    streams = streams_of(env)
    assert_same_steps([expected], [run(streams, 2), run(streams, 10)])
    assert not trigger.exists()


def test_closing_ends_the_processes_of_the_rows():
    before = set(psutil.Process().children())
    streams = streams_of(*WORLDS["one a process"])
    run(streams, 1)
    assert len(set(psutil.Process().children()) - before) == 3
    streams.close()
    assert set(psutil.Process().children()) <= before


def test_a_checkpoint_that_holds_only_an_episode_count_and_actions_is_replayed():
    expected = run(streams_of({"id": "Pendulum-v1", "max_steps": 10}, envs=1), 30)
    position = {"clock": 4, "episodes": np.array([2]), "ages": np.array([4]), "returns": np.zeros(1)}
    position |= {"reset_episodes": np.array([2]), "since_reset": np.array([4])}
    position |= dict.fromkeys(["reset_observations", "observations", "saved"])
    streams = streams_of({"id": "Pendulum-v1", "max_steps": 10}, envs=1)
    block = {"position": position, "actions": expected.actions[20:24], "ended": np.zeros((4, 1), bool)}
    streams.load({"blocks": [block]})
    streams.observe()
    np.testing.assert_array_equal(streams.replayed.observations, expected.observations[20:25, 0])
    segments = [streams.step(actions) for actions in expected.actions[24:]]
    assert segments[-1].finished[0].total == expected.finished[-1].total


def test_a_checkpoint_of_other_rows_is_refused():
    with pytest.raises(InputError, match="3 live episodes"):
        streams_of(*WORLDS["stock"], envs=2).load(streams_of(*WORLDS["stock"]).state())


def test_an_observation_that_is_not_finite_ends_its_episode():
    segment = streams_of({"id": f"{TOYS}:Overflows", "lockstep": True}).advance(Still(), 7).result()
    assert np.isfinite(segment.observations).all()
    assert segment.truncated.all(1).tolist() == [False, False, True] * 2 + [False]


@dataclass
class Still:
    def act(self, observations, allowed, noise):
        return Decision(np.zeros((len(observations), 1)), {"draws": noise.normal(), "seen": observations})


def test_notes_come_back_and_each_row_has_noise_of_its_own():
    segment = streams_of({"id": "Pendulum-v1"}, envs=5, block=2).advance(Still(), 200).result()
    np.testing.assert_array_equal(segment.notes["seen"], segment.observations[:-1])
    assert len(np.unique(segment.notes["draws"])) > 995
    assert segment.notes["draws"].std() == pytest.approx(1, abs=0.1)


@pytest.mark.parametrize("lockstep", [True, False])
def test_a_mask_in_info_reaches_the_actor_and_the_segment(lockstep):
    described = describe(EnvSettings(id=f"{TOYS}:Masked", lockstep=lockstep))
    chooser = Chooser.find(described.observation_space, described.action_space)
    streams = Streams(described.world, 3, SEED, LocalPool(), block=2, chooser=chooser)
    segment = streams.advance(RandomActor(chooser), 30).result()
    np.testing.assert_array_equal(segment.allowed, np.arange(3) != segment.ages[..., None] % 3)


@pytest.mark.parametrize("max_steps", [None, 4])
@pytest.mark.parametrize(("mode", "obeys_mask"), [*((mode, True) for mode in MODES), ("DISABLED", False)])
def test_every_row_of_a_vector_env_gives_whole_episodes_and_no_reset_step(mode, obeys_mask, max_steps):
    world = world_of({"id": f"{TOYS}:Counters", "kwargs": {"mode": mode, "obeys_mask": obeys_mask, "num_envs": 4}})
    assert natural_envs(world) == 4
    streams = Streams(world, 4, SEED, LocalPool())
    segment = run(streams, 300, max_steps)
    valid = segment.valid
    before, after = segment.observations[:-1][valid], segment.next_observations[valid]
    np.testing.assert_array_equal(after, before + np.array([0, 1]))
    np.testing.assert_array_equal(before[:, 1], segment.ages[valid])
    assert (segment.rewards[valid] == 1).all()
    assert not segment.ended[~valid].any()
    for episode in segment.finished:
        assert episode.length == episode.total == episode.info["age"] == min(3 + episode.row, max_steps or 9)
    assert valid.mean(0).min() >= 0.5
    assert segment.env_steps == valid.sum()
    assert len(streams.state()["blocks"][0]["actions"]) < 130


def test_a_users_simulator_needs_no_more_than_reset_and_step():
    streams = streams_of({"id": "Pendulum-v1", "simulator": f"{TOYS}:Drifts"}, block=3)
    first = run(streams, 7)
    instances.close_all()
    second = run(streams, 7)
    unbroken = run(streams_of({"id": "Pendulum-v1", "simulator": f"{TOYS}:Drifts"}), 14)
    assert_same_steps([unbroken], [first, second])
    assert len(unbroken.finished) == 6


@pytest.mark.parametrize(("name", "block", "jobs"), [("hopper", None, 2), ("stock", 8, 5), ("one a process", 8, 40)])
def test_quick_simulators_share_a_job_and_others_have_one_row_each(name, block, jobs):
    assert count_blocks(world_of(*WORLDS[name]), 40, block) == jobs
