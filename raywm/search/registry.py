"""The searches by name."""

import numpy as np

from raywm.search.base import Search
from raywm.search.cem import CEM
from raywm.search.cma import CMA
from raywm.search.gradient import ARS, NES, PGPE, OpenES
from raywm.search.settings import SearchSettings

SEARCHES: dict[str, type[Search]] = {"openes": OpenES, "nes": NES, "ars": ARS, "pgpe": PGPE, "cem": CEM, "cma": CMA}


def make_search(settings: SearchSettings, mean: np.ndarray, seed: int) -> Search:
    return SEARCHES[settings.method](settings, mean, seed)
