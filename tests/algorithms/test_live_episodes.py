"""SAC, TD3 and MPPVE on one live episode or several, and against a time limit."""

import gymnasium as gym
import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from raywm import stored
from raywm.algorithms.base import TimeUp
from raywm.algorithms.off_policy import algorithm as off_policy
from raywm.algorithms.registry import parse_experiment
from tests.control import build, single_threaded, step, tiny  # noqa: F401
from tests.helpers import column, last

STEPWISE = pytest.mark.parametrize("name", ["sac", "td3", "mppve"])


class Tallied(gym.Env):
    """Its observation is the step within the episode, and a number that is the episode's own."""

    observation_space = gym.spaces.Box(-np.inf, np.inf, (2,))
    action_space = gym.spaces.Box(-1, 1, (1,))
    calls = 0

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        self.time, self.mark = 0, self.np_random.uniform()
        return np.array([0, self.mark], np.float32), {}

    def step(self, action):
        Tallied.calls += 1
        self.time += 1
        ended = self.time > 4 + 20 * self.mark
        return np.array([self.time, self.mark], np.float32), float(self.time), ended, False, {}


class Scene(gym.vector.VectorEnv):
    """Six agents, each of which sees its own number."""

    metadata = {"autoreset_mode": gym.vector.AutoresetMode.DISABLED}  # noqa: RUF012
    single_observation_space = gym.spaces.Box(0, 5, (1,))
    single_action_space = gym.spaces.Box(-1, 1, (1,))

    def __init__(self, num_envs=6):
        self.num_envs = num_envs
        self.observation_space = gym.vector.utils.batch_space(self.single_observation_space, num_envs)
        self.action_space = gym.vector.utils.batch_space(self.single_action_space, num_envs)
        self.seen = np.arange(num_envs, dtype=np.float32)[:, None]

    def reset(self, *, seed=None, options=None):
        self.time = 0
        return self.seen, {}

    def step(self, actions):
        self.time += 1
        never = np.zeros(self.num_envs, bool)
        return self.seen, -np.abs(actions[:, 0]), never, never | (self.time >= 5), {}


TALLIED = {"id": f"{__name__}:Tallied", "max_steps": 30, "lockstep": True}


def learned(algorithm):
    """All but the streams' own record, which a replay leaves in another form."""
    return stored.pack("checkpoint", algorithm.state() | {"streams": None})


def restored(algorithm, name, *arguments, **changes):
    twin = build(name, *arguments, **changes)
    twin.load(stored.unpack("checkpoint", stored.pack("checkpoint", algorithm.state()), "a test"))
    return twin


@STEPWISE
@pytest.mark.parametrize("envs", [1, 3])
def test_an_unbroken_run_replays_nothing_and_a_resume_counts_its_replay(name, envs):
    algorithm = build(name, TALLIED, envs=envs)
    Tallied.calls = counted = 0
    for _ in range(4):
        row = step(algorithm)
        counted += row["env_steps"] + algorithm.evaluate().steps
        assert row["replayed_steps"] == 0
    assert Tallied.calls == counted

    twin = restored(algorithm, name, TALLIED, envs=envs)
    Tallied.calls = 0
    row = step(twin)
    assert row["replayed_steps"] == Tallied.calls - row["env_steps"] > 0
    step(algorithm)
    assert learned(twin) == learned(algorithm)


@settings(max_examples=8, deadline=None, derandomize=True)
@given(envs=st.integers(2, 9), segment_steps=st.integers(1, 6), update_every=st.integers(1, 7))
def test_updates_keep_their_share_of_the_steps_one_segment_behind(envs, segment_steps, update_every):
    algorithm = build("sac", TALLIED, envs=envs, segment_steps=segment_steps, update_every=update_every)
    while algorithm.real.steps < 46:
        step(algorithm)
    warm_up = algorithm.real.steps
    assert warm_up < 46 + envs
    assert [step(algorithm)["env_steps"] for _ in range(3)] == [algorithm.pacing.steps] * 3
    behind = algorithm.real.steps - envs * algorithm.pacing.segment_steps
    assert algorithm.pacing.segment_steps <= segment_steps
    assert algorithm.learner.critic.state()["adam"]["0"]["step"] == behind // update_every - warm_up // update_every


def test_no_window_joins_the_steps_of_two_episodes():
    algorithm = build("mppve", TALLIED, envs=4, steps=3)
    windows = algorithm.layout.split(algorithm.real.windows.filled)
    whole = windows.terminated == 0
    assert len(set(windows.observations[:, 1])) > 4
    assert (windows.next_observations[:, 1] == windows.observations[:, 1]).all()
    assert (windows.rewards[whole] == windows.observations[whole, :1] + [1, 2, 3]).all()


def test_a_critic_sees_the_rewards_of_one_episode_at_a_time():
    algorithm = build("sac", TALLIED, envs=3, random_steps=10**6)
    episodes = [[]]

    def observe(rewards, ended):
        episodes[-1] += rewards.tolist()
        episodes.extend([[]] * ended)

    algorithm.learner.critic.observe = observe
    for _ in range(12):
        step(algorithm)
    assert all(rewards == list(range(1, len(rewards) + 1)) for rewards in episodes)
    assert sum(map(len, episodes)) > 2 / 3 * algorithm.real.steps


@STEPWISE
def test_the_workers_copy_of_the_actor_acts_as_the_learner_does(name):
    changes = {} if name == "td3" else {"normalise": True}
    learner = build(name, "Pendulum-v1", steps=3, precision="fp32", **changes).learner
    observations = np.array([[0.6, -0.8, 5]])

    class SameNoise:
        def normal(self, *arguments):
            return np.full((1, 1), 0.7, np.float32)

        standard_normal = normal

    theirs = learner.explorer().act(observations, None, SameNoise()).actions
    np.testing.assert_allclose(theirs, learner.act(observations, SameNoise()), atol=1e-5)


def test_every_row_of_a_vector_env_is_learned_from():
    algorithm = build("sac", f"{__name__}:Scene", {"num_envs": 6}, steps=3)
    seen = algorithm.layout.split(algorithm.real.transitions.filled).observations
    assert np.bincount(seen[:, 0].astype(int)).tolist() == [algorithm.real.steps // 6] * 6


@pytest.mark.parametrize("name", ["sac", "cem-rl"])
def test_training_meets_a_family_of_tasks(name):
    def first_observations(**changes):
        algorithm = build(name, {"id": "InvertedPendulum-v5", "max_steps": 9}, steps=1, **changes)
        replay = algorithm.replay if name == "cem-rl" else algorithm.real.transitions
        return replay.filled[:5]

    assert np.abs(first_observations(tasks={"gravity": [3, 4]}) - first_observations()).max() > 1e-4


@pytest.mark.parametrize(("name", "envs"), [("sac", 1), ("td3", 2), ("mppve", 1), ("mppve", 2)])
def test_an_iteration_that_runs_out_of_time_is_kept_and_a_resume_finishes_it(name, envs, monkeypatch):
    changes = {"envs": envs, "actor_lr": {"env_steps": [[0, 1e-3], [200, 1e-5]]}}
    changes |= {} if name == "td3" else {"normalise": True}
    monkeypatch.setattr(off_policy, "REPORT_SECONDS", 0)
    algorithm = build(name, **changes)

    def two_segments_only(done, total):
        if (done, total) == (2, algorithm.pacing.segments):
            raise TimeUp

    for _ in range(4):
        algorithm.pool.on_wait = two_segments_only
        assert step(algorithm)["env_steps"] == 2 * envs * algorithm.pacing.segment_steps
        algorithm = restored(algorithm, name, **changes)
        step(algorithm)
    assert learned(algorithm) == learned(build(name, steps=4, **changes))


@pytest.mark.parametrize(("name", "changes"), [("sac", {}), ("cem-rl", {"learning_starts": 40})])
def test_a_checkpoint_is_asked_for_before_the_first_long_iteration(name, changes):
    algorithm = build(name, "Counter", **changes)
    assert [step(algorithm)["stage_progress"] for _ in range(3)] == [None, 1, None]


def test_there_is_work_for_a_worker_for_each_live_episode():
    settings = parse_experiment(tiny("sac", TALLIED | {"max_steps": 200}, envs=16, iteration_steps=500))
    sizing = settings.size(settings.described)
    assert (sizing.jobs, sizing.steps, sizing.overlaps) == (16, 512, True)
    assert settings.fitted_to(1e-5).eval.every is None
    assert settings.fitted_to(0.1).eval.every == 16 * 200 // 32


@pytest.mark.parametrize("name", ["sac", "td3", "mppve", "cem-rl"])
def test_the_time_of_learning_is_measured_for_each_real_step(name):
    def seconds(update_every):
        changes = {"critic_updates": 20} if name == "mppve" else {}
        return parse_experiment(tiny(name, update_every=update_every, **changes)).time_learning()

    assert 0 < seconds(200) < seconds(1) < 1


@pytest.mark.slow
@pytest.mark.parametrize(("name", "changes"), [("sac", {"envs": 3}), ("cem-rl", {})])
def test_workers_change_no_bit(name, changes, launch, shared_ray):
    alone, on_ray = (launch(tiny(name, "Pendulum-v1", workers=count, **changes)) for count in (0, 2))
    assert last(alone) == last(on_ray)
    assert name == "cem-rl" or not column(on_ray, "replayed_steps").any()
