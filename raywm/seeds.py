"""Every random number in a run comes from here, so that none depends on which worker drew it."""

import hashlib
import struct
from enum import IntEnum

import numpy as np


class Purpose(IntEnum):
    """The first three are the splits of episodes. Stored runs depend on these values."""

    TRAIN = 0
    VALIDATION = 1
    TEST = 2
    INIT = 3
    NOISE = 4
    TASK = 5
    ADAPT = 6
    ACT = 7
    LATENT = 8
    BATCH = 9
    FIT = 10
    IMAGINE = 11
    CONFIGURATION = 12


def derive(root: int, purpose: Purpose, a: int = 0, b: int = 0, c: int = 0, d: int = 0) -> int:
    """A 63-bit seed from a key of fixed length."""
    digest = hashlib.blake2b(struct.pack("<6q", root, purpose, a, b, c, d), digest_size=8).digest()
    return int.from_bytes(digest, "little") >> 1


def rng(root: int, purpose: Purpose, a: int = 0, b: int = 0, c: int = 0, d: int = 0) -> np.random.Generator:
    return np.random.default_rng(derive(root, purpose, a, b, c, d))


def episode(root: int, split: Purpose, a: int = 0, b: int = 0, c: int = 0, d: int = 0) -> int:
    """A 31-bit seed, which every simulator takes. Its low two bits are its split, so splits cannot overlap."""
    return derive(root, split, a, b, c, d) >> 34 << 2 | split


def episodes(root: int, split: Purpose, count: int, a: int = 0, b: int = 0, c: int = 0) -> np.ndarray:
    return np.array([episode(root, split, a, b, c, index) for index in range(count)], np.int64)


def split_of(seed: int) -> int:
    return int(seed) & 3


class EpisodeNoise:
    """A stream of draws for each episode, fixed by its seed and unaffected by its neighbours in the batch."""

    CHUNK = 32

    def __init__(self, seeds: np.ndarray, purpose: Purpose, width: int, stream: int = 0, uniform: bool = False) -> None:
        unique, self._rows = np.unique(seeds, return_inverse=True)
        generators = [rng(int(seed), purpose, stream) for seed in unique]
        self._draws = [each.random if uniform else each.standard_normal for each in generators]
        self._chunk = np.empty((len(unique), self.CHUNK, width), np.float32)
        self._step = 0

    def next(self) -> np.ndarray:  # [B, width]
        if self._step % self.CHUNK == 0:
            for index in np.unique(self._rows):
                self._chunk[index] = self._draws[index](self._chunk.shape[1:], dtype=np.float32)
        self._step += 1
        return self._chunk[self._rows, (self._step - 1) % self.CHUNK]

    def keep(self, live: np.ndarray) -> None:
        self._rows = self._rows[live]
