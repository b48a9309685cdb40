"""RLlib's checkpoints."""

import copy

from raywm.stored import Tree
from raywm.upgrade import experiment

# These could only be at RLlib's default, which meant nothing. Today's defaults say what happens.
_IDLE = ("lr", "train_batch_size", "rollout_fragment_length", "num_envs_per_env_runner", "evaluation_config")


def config(values: Tree, algorithm: str, rllib_options: set[str]) -> Tree:
    """Every key but `rllib_options` is a setting of the algorithm."""
    if "_recorded" in values:
        return values
    own = {name: value for name, value in values.items() if name not in rllib_options}
    own = experiment({"algorithm": algorithm, "env": dict(values["env_options"]), **copy.deepcopy(own)})
    del own["env"]
    kept = {name: value for name, value in values.items() if name in rllib_options and name not in _IDLE}
    kept["seed"] = values["seed"] or 0
    if own["algorithm"] != algorithm:  # It was model-free MPPVE, or CEM-RL's plain TD3.
        return kept | {"_recorded": own}
    del own["algorithm"]
    return kept | own | {"_recorded": {}}


def state(own: Tree, seed: int, iterations: int, env_steps: int) -> Tree:
    """What an Algorithm adds to RLlib's state had no seed and no clock."""
    return {"seed": seed, "clock": {"iterations": iterations, "env_steps": env_steps}} | own
