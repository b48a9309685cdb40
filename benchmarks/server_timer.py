"""What `server_speed` runs in each tree.

Its arguments are the server's device, which is empty for no server, and the cases as JSON.
"""

import json
import sys
import threading
import time
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import ray

from raywm.models.inference import LocalModels, ModelRef, version_of
from raywm.models.world_model import Sizes, WorldModel

try:
    from raywm.distributed.actors.model_server import RemoteServer
    from raywm.distributed.actors.pool import Stored
    from raywm.distributed.actors.served import ServedModels
except ModuleNotFoundError:  # In the tree of an earlier revision.
    from raywm.actors.model_server import RemoteServer
    from raywm.actors.pool import Stored
    from raywm.actors.served import ServedModels

THREADS = 4
SECONDS = 1.0
ACTIONS = 3
MIXTURES = 5


def rows_a_second(models, core: threading.Lock, latent: int, hidden: int, rows: int) -> float:
    tree = WorldModel(Sizes(32, 3, 4, latent, ACTIONS, hidden, MIXTURES)).tree()
    model = ModelRef(version_of(tree), Stored(ray.put(tree)))
    # These are z, the action, h, c, the temperature and the two draws.
    arrays = [np.full((rows, width), 0.5, np.float32) for width in (latent, ACTIONS, hidden, hidden, 1, latent, latent)]

    def ask(until: float) -> int:
        calls = 0
        while not calls or time.perf_counter() < until:
            with core:
                models.call(model, "dream", *arrays)
            calls += 1
        return calls

    with ThreadPoolExecutor(THREADS) as pool:
        # The first two passes load the model and meet each size of batch.
        for seconds in (0, SECONDS / 3, SECONDS):
            began = time.perf_counter()
            calls = sum(pool.map(ask, [began + seconds] * THREADS))
        return rows * calls / (time.perf_counter() - began)


def main(device: str, cases: str) -> None:
    ray.init("local", num_cpus=2, include_dashboard=False, log_to_driver=False, logging_level="ERROR")
    core = threading.Lock()
    models = LocalModels()
    if device:
        models = ServedModels([RemoteServer.options(num_gpus=int(device == "gpu")).remote("benchmark")], core)
    print(json.dumps({name: rows_a_second(models, core, *case) for name, case in json.loads(cases).items()}))


if __name__ == "__main__":
    main(*sys.argv[1:])
