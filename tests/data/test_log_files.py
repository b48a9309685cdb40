import datetime
import json

import gymnasium as gym
import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq
import pytest
from hypothesis import given
from hypothesis import strategies as st

from raywm import spaces
from raywm.data import batches
from raywm.data.log_files import LogFile
from raywm.data.log_settings import LogSettings
from raywm.data.logs import Log
from raywm.data.windows import Windows
from raywm.errors import InputError
from raywm.reports.steps import recording

CLEAN = """episode,step,T °C,valve,reward,terminated
a,0,20.5,0,1,FALSE
a,1,21.5,4,2,FALSE
a,2,1000.25,1,3,FALSE
b,0,30,3,-4.5,FALSE
b,1,31,2,5,TRUE
"""
# An observation, the action in [-1, 1], the reward, whether it was terminal, and the next observation.
STEPS = [[20.5, -1, 1, 0, 21.5], [21.5, 1, 2, 0, 1000.25], [30, 0.5, -4.5, 0, 31], [31, 0, 5, 1, 31]]
EUROPEAN = CLEAN.replace(",", ";").replace(".", ",")


def read(tmp_path, content, **settings):
    path = tmp_path / "log"
    if isinstance(content, pa.Table):
        pq.write_table(content, path)
    else:
        path.write_bytes(content.encode() if isinstance(content, str) else content)
    file = LogFile(LogSettings.parse({"path": str(path), "observations": "T °C", "actions": "valve"} | settings))
    return file.log(*file.spaces())


@pytest.mark.parametrize(
    "content",
    [
        CLEAN,
        CLEAN.replace("\n", "\r\n").encode("utf-8-sig"),
        CLEAN.replace("\n", "\r").encode("cp1252"),
        CLEAN.replace("\n", "\r\r\n"),
        CLEAN.replace(",", "\t").encode("utf-16"),
        CLEAN.replace("\n", ",,\n") + ",,,,,,,\n,,,,,,,\n",
        CLEAN.replace(",", ", ").replace(" TRUE", "1").replace(" FALSE", "0"),
        CLEAN.replace("FALSE", "").replace("20.5", "2.05E+01"),
        "".join('"' + line.replace(",", '","') + '"\n' for line in CLEAN.splitlines()),
        EUROPEAN,
        "sep=;\n" + EUROPEAN,
        EUROPEAN.replace(";", "\t"),
        "".join('"' + line.replace(";", '","') + '"\n' for line in EUROPEAN.splitlines()),
    ],
    ids=range(13),
)
def test_any_form_that_a_spreadsheet_saves_gives_the_same_steps(content, tmp_path):
    log = read(tmp_path, content)
    assert log.rows.tolist() == STEPS
    assert log.firsts.tolist() == [0, 2]


@pytest.mark.parametrize(
    ("content", "settings", "message"),
    [
        (CLEAN.replace("21.5", ""), {}, "row 3, column 'T °C': is empty, NaN"),
        (CLEAN.replace("-4.5", "NaN"), {}, "row 5, column 'reward': is empty, NaN"),
        (CLEAN.replace("-4.5", "1e300"), {}, "row 5, column 'reward': is empty, NaN or infinite"),
        (CLEAN.replace("21.5", "#DIV/0!"), {}, "row 3, column 'T °C': '#DIV/0!' is not a number"),
        (CLEAN.replace("1000.25", '"1,000.25"'), {}, "row 4, column 'T °C': '1,000.25' is not a number"),
        (CLEAN.replace(".5", "").replace("1000.25", '"1,000"'), {}, "row 4, column 'T °C': '1,000' is not a number"),
        ("\n" + CLEAN.replace("a,2", "\na,5"), {}, "row 6, column 'step': a gap: it is 4 after"),
        (CLEAN.replace("a,2", "\na,2"), {"step": None}, "row 5, column 'T °C': follows a blank row"),
        (CLEAN.replace("a,2", "a,1"), {}, "row 4, column 'step': is out of order"),
        (CLEAN.replace("a,1", "b,1"), {}, "row 4, column 'episode': episode a comes again"),
        (CLEAN.replace("a,1", ",1"), {}, "row 3, column 'episode': is empty"),
        (CLEAN, {"low": 0, "high": 3.5}, "row 3, column 'valve': 4 is outside the action's bounds, 0 to 3.5"),
        (CLEAN, {"low": [0, 1]}, "data.low: needs 1 or 1 numbers"),
        (CLEAN.replace("FALSE", "0").replace("TRUE", "2"), {}, "row 6, column 'terminated': 2 is not 0, 1"),
        (CLEAN, {"actions": "valv"}, "data.actions: .* has no column 'valv'. Did you mean valve"),
        (CLEAN, {"truncated": "cut"}, "data.truncated: .* has no column 'cut'"),
        (CLEAN, {"actions": "terminated", "terminated": None}, "'terminated' never changes"),
        (CLEAN.replace("reward", "valve"), {}, "2 columns named 'valve'"),
        (CLEAN.replace("21.5,", ""), {}, "Row #3: Expected 6 columns, got 5"),
        (CLEAN.splitlines()[0] + "\n", {}, "has no rows|Empty CSV"),
        ("x,y\n1,2\n", {}, "has no column 'T °C'"),
        ("", {}, "is empty"),
        (b"PK\x03\x04...", {}, "is a workbook"),
        (b"PAR1 cut short", {}, "cannot read"),
    ],
    ids=range(24),
)
def test_a_fault_is_named_with_its_place(content, settings, message, tmp_path):
    with pytest.raises(InputError, match=message):
        read(tmp_path, content, **settings)


def test_times_may_jitter_but_not_skip(tmp_path):
    def table(seconds):
        times = [datetime.datetime(2027, 1, 31) + datetime.timedelta(seconds=each) for each in seconds]
        return pa.table({"at": times, "T °C": [1, 2, 3, 4], "valve": [0, 1, 0, 1], "reward": [0] * 4})

    assert len(read(tmp_path, table([0, 61, 119, 180]), step="at")) == 3
    with pytest.raises(InputError, match="row 4, column 'at': a gap: it is 120 after the row before, and most are 60"):
        read(tmp_path, table([0, 60, 120, 240]), step="at")


def test_an_episode_may_close_with_a_row_of_its_last_observation(tmp_path):
    log = read(tmp_path, "T °C,valve,reward,terminated\n1,0,5,0\n2,2,6,0\n3,,,1\n7,1,8,0\n9,,,0\n")
    assert log.rows.tolist() == [[1, -1, 5, 0, 2], [2, 1, 6, 1, 3], [7, 0, 8, 0, 9]]


def test_lists_of_another_length_are_refused(tmp_path):
    table = pa.table({"T °C": [[1, 2], [3], [4, 5]], "valve": [0, 1, 0], "reward": [0] * 3})
    with pytest.raises(InputError, match="row 2, column 'T °C': holds 1 numbers, and needs 2"):
        read(tmp_path, table)


class Mixed(gym.Env):
    observation_space = gym.spaces.Dict(
        grid=gym.spaces.Box(-1, 1, (2, 3), np.float64),
        mode=gym.spaces.Discrete(3, start=-1),
        note=gym.spaces.Text(4),
        pair=gym.spaces.Tuple([gym.spaces.MultiDiscrete([2, 3]), gym.spaces.MultiBinary(2)]),
    )
    action_space = gym.spaces.Box(np.float32([0, -2]), np.float32([4, 2]))

    def reset(self, *, seed=None, options=None):
        self.shown = [self.observation_space.sample()]
        return self.shown[-1], {}

    def step(self, action):
        self.shown.append(self.observation_space.sample())
        return self.shown[-1], len(self.shown), False, len(self.shown) == 4, {}


def test_what_eval_records_comes_back_whole_with_its_spaces(tmp_path):
    space = Mixed.observation_space
    with recording(tmp_path / "steps.parquet") as recorded:
        env = recorded(Mixed())
        env.reset()
        for action in ([0, 2], [1, 0], [4, -1]):
            env.step(action)
    file = LogFile(LogSettings(path=str(tmp_path / "steps.parquet")))
    assert spaces.difference(file.spaces()[0], space) is None
    assert file.spaces()[1] == Mixed.action_space
    (episode,) = file.log(*file.spaces()).episodes()
    flat = np.array([spaces.flatten(space, each) for each in env.unwrapped.shown], np.float32)
    assert np.array_equal(episode.observations, flat)
    assert episode.actions.tolist() == [[-1, 1], [-0.5, 0], [1, -0.5]]
    assert (episode.rewards.tolist(), episode.terminated) == ([2, 3, 4], False)
    assert np.array_equal(batches.flat(space, batches.columns(space, batches.shaped(space, flat), "")), flat)
    assert spaces.from_json(json.loads(json.dumps(spaces.to_json(space))))["pair"] == space["pair"]


@given(st.lists(st.integers(1, 300), min_size=1, max_size=40).filter(lambda lengths: sum(lengths) >= 100))
def test_held_out_steps_are_whole_stretches_that_are_not_fitted_to(lengths):
    rows = np.arange(sum(lengths), dtype=np.float32)[:, None] + [0, 0, 0, 0, 1]
    firsts = np.cumsum(lengths) - lengths
    fitted, held_out = Log(Windows(1, 1), rows, firsts).split()
    assert 0 < len(held_out) < len(fitted)
    assert sorted([*fitted.rows[:, 0], *held_out.rows[:, 0]]) == rows[:, 0].tolist()
    for episode in held_out.episodes():
        assert (np.diff(episode.observations[:, 0]) == 1).all()
        assert not set(episode.observations[1:-1, 0]) & set(firsts)
