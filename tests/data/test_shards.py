import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from raywm.algorithms.world_models import dataset
from raywm.data.episode import Episode
from raywm.data.shards import Shard, write_shard
from raywm.data.store import Store
from raywm.errors import InputError


def episode(length, terminated=False):
    rng = np.random.default_rng(length)
    frames = rng.integers(256, size=(length + 1, 8, 8, 3), dtype=np.uint8)
    return Episode(frames, rng.random((length, 2), np.float32), rng.random(length, np.float32), terminated)


@given(st.lists(st.tuples(st.integers(1, 9), st.booleans()), min_size=1, max_size=4))
def test_episodes_come_back_as_written(kinds):
    episodes = [episode(*kind) for kind in kinds]
    shard = Shard(write_shard(episodes, {}), "it")
    for index, written in enumerate(episodes):
        assert all(np.array_equal(a, b) for a, b in zip(shard.episode(index), written, strict=True))


@pytest.mark.parametrize("harm", [lambda data: data[:-50], lambda data: data[:500] + b"xxxx" + data[504:]])
def test_a_damaged_shard_is_named(harm):
    with pytest.raises(InputError, match=r"a\.parquet is damaged"):
        Shard(harm(write_shard([episode(9)], {})), "a.parquet").episode(0)


def test_a_window_is_bounded_and_never_holds_a_held_out_episode(tmp_path, monkeypatch):
    store = Store(tmp_path)
    for first in range(0, 30, 3):
        store.put(str(first), write_shard([episode(100 + first + index) for index in range(3)], {}))
    data = dataset.Dataset(store, {str(first): first for first in range(0, 30, 3)})
    assert [len(each.rewards) for each in data.window(10**9, held_out=True)] == [100, 110, 120]
    assert {len(each.rewards) for each in data.window(10**9)} == set(range(100, 130)) - {100, 110, 120}
    monkeypatch.setattr(dataset, "WINDOW_BYTES", 50_000)
    assert len(data.window(10**9, rng=np.random.default_rng(0))) == 3
