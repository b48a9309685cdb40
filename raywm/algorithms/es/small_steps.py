"""A search's defaults around a policy that is already good."""

import numpy as np

from raywm.policies.policy import Policy
from raywm.search.population import unflatten
from raywm.search.settings import SearchBase, settings_class
from raywm.stored import Tree

NOISE_SHARE = 0.1  # Of the size of the weights.
SIGMAS = (1e-6, 0.03)
WIDE = 8  # With this many weights for an input, their size shows the input's scale.


def small_steps(saved: Policy, search: object, usual_method: str) -> Tree:
    """The method's own defaults, shrunk together with the noise. `search` is as the user gave it."""
    given = search if isinstance(search, dict) else {}
    kind = settings_class(given.get("method", usual_method)) or SearchBase
    usual = {name: field.default for name, field in kind.model_fields.items()}
    sigma = given["sigma"] if isinstance(given.get("sigma"), int | float) else _small_sigma(saved)
    share = min(1.0, sigma / usual["sigma"])
    # NES divides its step by σ, and CEM's damping is a variance.
    powers = {"learning_rate": 2 if usual.get("method") == "nes" else 1, "damping": 2, "damping_floor": 2}
    powers |= {"learning_rate_floor": powers["learning_rate"], "sigma_floor": 1}
    shrunk = {name: float(f"{usual[name] * share**power:.2g}") for name, power in powers.items() if name in usual}
    return shrunk | {"sigma": sigma} | ({"weight_decay": 0.0} if share < 1 else {})


def _small_sigma(saved: Policy) -> float:
    """Small beside the layer with the smallest weights, and beside the weights of the input with the largest values."""
    arrays = [array[0] for array in unflatten(saved.parameters[None], saved.network.shapes)]
    weights = [array for array in arrays if array.ndim > 1 and (len(array) > 1 or array is arrays[0])]
    if not saved.normaliser and saved.network.settings.kind == "mlp" and arrays[0].shape[1] >= WIDE:
        weights += list(arrays[0])
    sizes = [np.sqrt(np.square(array).mean()) for array in weights if array.any()]
    return float(f"{np.clip(NOISE_SHARE * min(sizes, default=1.0), *SIGMAS):.2g}")
