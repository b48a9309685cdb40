import numpy as np
from hypothesis import given
from hypothesis import strategies as st

from raywm import seeds
from raywm.seeds import EpisodeNoise, Purpose

keys = st.tuples(st.integers(0, 2**63 - 1), st.integers(0, 10**6), st.integers(0, 10**6))


@given(keys)
def test_splits_never_share_a_seed(key):
    for split in (Purpose.TRAIN, Purpose.VALIDATION, Purpose.TEST):
        seed = seeds.episode(key[0], split, *key[1:])
        assert 0 <= seed < 2**31
        assert seeds.split_of(seed) == split


def test_every_place_in_the_key_counts():
    drawn = {seeds.derive(1, Purpose.NOISE, *key) for key in [(2,), (0, 2), (0, 0, 2), (0, 0, 0, 2), ()]}
    assert len(drawn) == 5


def test_an_episodes_noise_ignores_its_neighbours():
    alone, crowd = EpisodeNoise(np.array([7]), Purpose.ACT, 3), EpisodeNoise(np.array([3, 7, 9]), Purpose.ACT, 3)
    assert np.array_equal(alone.next()[0], crowd.next()[1])
    crowd.keep(np.array([False, True, True]))
    assert all(np.array_equal(alone.next()[0], crowd.next()[0]) for _ in range(100))
