"""Reading a policy from its own file or from a checkpoint."""

import contextlib
from dataclasses import replace
from pathlib import Path

import gymnasium as gym

from raywm import upgrade
from raywm.data.store import Store
from raywm.errors import InputError
from raywm.policies.policy import Policy, read_policy
from raywm.runs.checkpoints import SUFFIX, Checkpoints
from raywm.stored import Tree, leaves
from raywm.user_code import Code


def read_saved(path: Path, experiment: Tree, code: Code | None = None) -> Policy:
    """As `read_policy`, it leaves a user's network unbuilt. Without `code`, nothing that a folder holds is run.

    `experiment` is the record of the trial that holds the file, or is empty.
    """
    if path.suffix != SUFFIX:
        return read_policy(path)
    checkpoints = Checkpoints(path.parent)
    try:
        state = checkpoints.read(path, only="last") or checkpoints.read(path)
    except OSError as error:
        raise InputError(f"cannot read {error.filename}: {error.strerror}.") from None
    if "last" in state:
        policy = None if state["last"] is None else Policy.from_bytes(state["last"].tobytes(), path)
    elif experiment:
        policy = _from_algorithm(state["algorithm"], path.parents[1], experiment, code)
    else:
        raise InputError(f"{path} can only be read in its run folder.")
    if policy is None:
        raise InputError(f"{path} is from before its trial had a policy. Choose a later checkpoint.")
    return policy


class _SpacesOnly(gym.Env):
    def __init__(self, policy: Policy) -> None:
        self.observation_space = policy.observation_space
        self.action_space = policy.action_space


def _from_algorithm(state: Tree, trial: Path, experiment: Tree, code: Code | None) -> Policy | None:
    """A checkpoint of an earlier release holds only the algorithm's state.

    The trial's last policy describes the environment to the algorithm, so that the user's own need not be built.
    """
    from raywm.algorithms.base import Host
    from raywm.algorithms.registry import parse_experiment
    from raywm.rollouts.pool import LocalPool
    from raywm.worlds.real.description import EnvDescription, RealWorld
    from raywm.worlds.real.instances import Instances
    from raywm.worlds.real.mujoco.rules import RULES
    from raywm.worlds.real.simulators import Gymnasium

    if not (trial / "last.safetensors").exists():
        return None
    last = read_policy(trial / "last.safetensors")
    env = experiment["env"]
    # Only the rule that ends an imagined episode is kept, since it decides the size of a dynamics model.
    name = env["id"] if env["id"] in RULES and not env["wrappers"] else "unbuilt"
    stand_in = {"id": name, "terminated": env["terminated"], "lockstep": False}
    experiment = experiment | {"env": stand_in, "watchers": []}
    if any(":" in str(leaf) for leaf in leaves(experiment).values()):
        if code is None:
            raise InputError(
                "reading this checkpoint of an earlier release would run the code of its folder. "
                "If you trust that, use raywm.open_run(RUN).policy(ITERATION).save(FILE)."
            )
        code.activate()
    settings = parse_experiment(experiment)
    tasks = getattr(settings, "tasks", None)
    world = RealWorld(settings.env, tasks, last.frames, env["max_steps"], "gymnasium", Gymnasium())
    if name not in RULES:
        world = replace(world, lasting=Instances(settings.env, tasks, render=False))
        world.instances.envs.append(_SpacesOnly(last))
    vars(settings)["described"] = EnvDescription(world, last.observation_space, last.action_space, 0.0, "")
    with contextlib.closing(LocalPool(settings.resources.deadline)) as pool:
        algorithm = settings.build(Host(pool, Store(trial / "data")))
        algorithm.load(upgrade.algorithm_state(state, settings.dump()))
        policy = algorithm.policy()
    if policy:
        policy.trained_on = last.trained_on
        policy.survival_bonus = last.survival_bonus
    return policy
