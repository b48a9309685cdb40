import copy
import math

import gymnasium as gym
import numpy as np
import pyarrow.parquet as pq
import pytest
from gymnasium import spaces

import raywm
from raywm.reports import steps
from tests.helpers import toy
from tests.reports.test_commands import call

SPACES = [
    spaces.Box(-5, 9, (3,), np.float64),
    spaces.Box(0, 1, ()),
    spaces.Box(0, 255, (4, 2, 3), np.uint8),
    spaces.Discrete(4, start=-1),
    spaces.MultiDiscrete([[2, 3], [4, 5]]),
    spaces.MultiBinary(3),
    spaces.Dict(goal=spaces.Text(5), inner=spaces.Tuple([spaces.Discrete(2), spaces.Box(0, 1, (2,))])),
]


class Drawing(gym.Env):
    """Three steps of random observations. Its `info` gains a key in the last step of its second episode."""

    def __init__(self, space):
        self.observation_space = self.action_space = space
        self.shown = []

    def _show(self):
        self.shown.append(self.observation_space.sample())
        return self.shown[-1]

    def reset(self, *, seed=None, options=None):
        return self._show(), {}

    def step(self, action):
        count = len(self.shown)
        info = {"count": count, "text": "no"} | ({"won": True} if count == 7 else {})
        return self._show(), np.array([count / 2]), count == 7, count == 3, info


def plain(value):
    if isinstance(value, dict | tuple):
        return {str(key): plain(part) for key, part in (value.items() if isinstance(value, dict) else enumerate(value))}
    return np.asarray(value).tolist()


@pytest.mark.parametrize("space", SPACES, ids=lambda space: type(space).__name__)
def test_every_kind_of_space_is_kept_as_it_was(space, tmp_path, monkeypatch):
    monkeypatch.setattr(steps, "BATCH_ROWS", 2)
    space.seed(0)
    actions = [space.sample() for _ in range(6)]
    with steps.recording(tmp_path / "a.parquet") as recorded:
        env = recorded(Drawing(space))
        for index, action in enumerate(actions):
            if index % 3 == 0:
                env.reset()
            env.step(action)
    shown = [plain(each) for each in env.unwrapped.shown]
    assert pq.read_table(tmp_path / "a.parquet").to_pydict() == {
        "episode": [0, 0, 0, 1, 1, 1],
        "step": [0, 1, 2, 0, 1, 2],
        "observation": shown[:3] + shown[4:7],
        "action": [plain(each) for each in actions],
        "reward": [0.5, 1, 1.5, 2.5, 3, 3.5],
        "terminated": [False] * 5 + [True],
        "truncated": [False, False, True, False, False, False],
        "final_observation": [None, None, shown[3], None, None, shown[7]],
        "info_count": [1, 2, 3, 5, 6, 7],
        "info_won": [None] * 5 + [1],
    }
    assert pq.ParquetFile(tmp_path / "a.parquet").num_row_groups == 3


def test_arrays_that_the_environment_writes_to_again_are_copied(tmp_path):
    class InPlace(Drawing):
        state = np.zeros(3)

        def _show(self):
            self.state += 1
            return self.state

    with steps.recording(tmp_path / "a.parquet") as recorded:
        env = recorded(InPlace(copy.deepcopy(SPACES[0])))
        observation, _ = env.reset()
        env.step(observation)
        env.step(observation)
    table = pq.read_table(tmp_path / "a.parquet").to_pydict()
    assert table["observation"] == table["action"] == [[1, 1, 1], [2, 2, 2]]


def test_the_rows_replay_the_episodes_that_were_scored(launch, tmp_path):
    run = launch(toy(env={"id": "Pendulum-v1", "max_steps": 5}, stop={"iterations": 1}))
    assert "Wrote 10 steps" in call("eval", run.path, "--episodes", 2, "--record", tmp_path / "a.parquet")
    result = run.evaluate(2)
    env = gym.make("Pendulum-v1")
    rows = pq.read_table(tmp_path / "a.parquet").to_pylist()
    for row in rows:
        if row["step"] == 0:
            observation, _ = env.reset(seed=result["seeds"][row["episode"]])
        assert row["observation"] == observation.tolist()
        observation, reward, *_ = env.step(np.array(row["action"], np.float32))
        assert row["reward"] == reward
    assert rows[-1]["final_observation"] == observation.tolist()
    assert math.isclose(sum(row["reward"] for row in rows), sum(result["returns"]))


def test_an_adaptation_is_not_recorded(launch, tmp_path):
    env = {"id": "raywm.worlds.navigation:Navigation", "max_steps": 5}
    run = launch(toy(algorithm="es-maml", env=env, adapt={"queries": 2}, stop={"iterations": 1}))
    result = run.evaluate(2, record=tmp_path / "a.parquet")
    rewards = pq.read_table(tmp_path / "a.parquet")["reward"].to_pylist()
    assert (len(rewards), sum(rewards)) == (sum(result["lengths"]), pytest.approx(sum(result["returns"])))


def test_a_failure_leaves_the_earlier_file(launch, tmp_path):
    run = launch(toy(stop={"iterations": 1}))
    out = tmp_path / "out" / "a.parquet"
    run.evaluate(1, record=out)
    before = out.read_bytes()
    with pytest.raises(raywm.InputError, match="unknown"):
        run.evaluate(2, record=out, overrides=["env.unknown=1"])
    with pytest.raises(raywm.InputError, match=r"End the name in \.parquet"):
        run.evaluate(1, record=out.with_suffix(".csv"))
    assert [path.read_bytes() for path in out.parent.iterdir()] == [before]
