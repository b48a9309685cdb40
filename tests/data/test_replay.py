import numpy as np
import psutil
import pytest

from raywm.data.episode import Episode
from raywm.data.replay import Replay
from raywm.data.windows import Windows


def episode(length, terminated):
    times = np.arange(length + 1.0)
    return Episode(times[:, None], 10 + times[:-1, None], 20 + times[:-1], terminated)


def test_the_ring_samples_only_its_latest_rows_and_keeps_spare_ones_readable():
    replay = Replay(4, 1, spare=2)
    for rows in np.split(np.arange(20, dtype=np.float32)[:, None], [3, 12]):
        replay.add(rows)
    restored = Replay(4, 1, spare=2)
    restored.load(replay.state())
    assert set(restored.sample((20, 10), np.random.default_rng(0), "cpu").numpy().flat) == {16, 17, 18, 19}
    assert restored.at(np.array([14, 15])).tolist() == [[14], [15]]


def test_memory_is_taken_only_as_it_fills_and_rows_never_move():
    before = psutil.Process().memory_info().rss
    replay = Replay(2_000_000, 100)
    replay.add(np.ones((10, 100)))
    first = replay.filled
    replay.add(np.ones((10_000, 100)))
    assert replay.sample(5, np.random.default_rng(0), "cpu").sum() == 500
    assert np.shares_memory(first, replay.filled)
    assert psutil.Process().memory_info().rss - before < 100 * 2**20


def test_no_window_runs_past_a_time_limit():
    assert Windows(1, 1, 3).cut(episode(4, False)).tolist() == [
        [0, 10, 11, 12, 20, 21, 22, 0, 3],
        [1, 11, 12, 13, 21, 22, 23, 0, 4],
    ]


def test_windows_are_padded_after_a_terminal():
    assert Windows(1, 1, 3).cut(episode(4, True))[1:].tolist() == [
        [1, 11, 12, 13, 21, 22, 23, 1, 4],
        [2, 12, 13, 0, 22, 23, 0, 1, 4],
        [3, 13, 0, 0, 23, 0, 0, 1, 4],
    ]


@pytest.mark.parametrize(("terminated", "count"), [(True, 2), (False, 0)])
def test_episodes_shorter_than_a_window(terminated, count):
    layout = Windows(1, 1, 3)
    rows = layout.cut(episode(2, terminated), traced=True)
    assert rows.shape == (count, layout.traced_width)
    assert len(layout.beginnings(rows)[0]) == 0


def test_beginnings_are_the_first_steps_of_whole_windows():
    layout = Windows(1, 1, 3)
    seen, actions, rewards = layout.beginnings(layout.cut(episode(4, True), traced=True))
    assert seen[..., 0].tolist() == [[0, 1, 2], [1, 2, 3]]
    assert actions[..., 0].tolist() == [[10, 11], [11, 12]]
    assert rewards.tolist() == [[20, 21], [21, 22]]
