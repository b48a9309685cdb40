"""How an MLP lies in one flat vector: for each layer, its weights [in, out] and then its bias.

That is the layout of `policies.network.Network`, so an actor goes to the rollouts as it is.
"""

from collections.abc import Sequence
from itertools import pairwise
from typing import TYPE_CHECKING, Literal

import numpy as np

if TYPE_CHECKING:  # Settings count parameters, and reading them must not load torch.
    from torch import Tensor

Activation = Literal["relu", "leaky_relu", "elu", "tanh", "swish"]


def count_parameters(*widths: int) -> int:
    return sum((rows + 1) * columns for rows, columns in pairwise(widths))


def initial(widths: Sequence[int], members: int, rng: np.random.Generator) -> np.ndarray:  # [E, D]
    """Uniform within 1/√inputs, as torch.nn.Linear starts."""
    parts = [rng.uniform(-1, 1, (members, (rows + 1) * columns)) / rows**0.5 for rows, columns in pairwise(widths)]
    return np.concatenate(parts, 1, dtype=np.float32)


def unpack(widths: Sequence[int], flat: "Tensor") -> list[tuple["Tensor", "Tensor"]]:
    """Views of each layer's weights and bias: [in, out] and [out], or for a stack [E, in, out] and [E, 1, out]."""
    sizes = [size for rows, columns in pairwise(widths) for size in (rows * columns, columns)]
    parts = flat.split(sizes, -1)
    return [
        (weights.unflatten(-1, shape), bias if flat.ndim == 1 else bias[:, None])
        for weights, bias, shape in zip(parts[::2], parts[1::2], pairwise(widths), strict=True)
    ]
