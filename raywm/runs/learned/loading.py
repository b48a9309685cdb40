"""Finding a learned model in a trial's folder, or in a file of its own."""

import os
from pathlib import Path

from raywm import spaces, stored, upgrade
from raywm.errors import InputError
from raywm.policies.frames import FrameSettings
from raywm.policies.policy import read_policy
from raywm.runs.checkpoints import Checkpoints
from raywm.runs.learned.frames import FrameModel
from raywm.runs.learned.vectors import KIND, VectorModel
from raywm.runs.run import TrialFolder
from raywm.stored import Tree

Model = VectorModel | FrameModel


def learns_model(experiment: Tree) -> bool:
    """A user's subclass of MPPVE or World Models is known by its keys."""
    return "dynamics" in experiment or "world_model" in experiment


def read_model(trial: TrialFolder) -> tuple[Model, Tree]:
    """The latest, with what holds it: MPPVE's checkpointed state, or World Models' saved V and M."""
    experiment = trial.record().experiment
    if not learns_model(experiment):
        raise InputError(f"{experiment['algorithm']} learns no model of its environment. mppve and world-models do.")
    policy = read_policy(trial.find_policy("last"))
    sizes = policy.observation_space, policy.action_space
    if policy.frames and policy.vision:
        from raywm.algorithms.world_models import reuse

        path = trial.path / "data" / reuse.MODEL
        if path.is_file():
            saved = reuse.unpack_model(path.read_bytes(), path)
            return FrameModel(*sizes, saved["model"], policy.frames, policy.vision["sample"]), saved
    else:
        checkpoint, _ = Checkpoints(trial.path / "checkpoints").read_newest()
        state = upgrade.algorithm_state(checkpoint["algorithm"], experiment)
        fit = state["fits"][-1] if state.get("fits") else state["learner"].get("fitted")
        if fit:
            return VectorModel(*sizes, fit["model"], experiment["survival_bonus"]), state
    run = trial.path.parents[1]
    raise InputError(f"trial {trial.id} of {run} has not saved a fitted model yet. See: raywm status {run}")


def load_model(path: str | os.PathLike[str]) -> Model:
    """Read the .safetensors file of `raywm export --what model`: a `VectorModel` or a `FrameModel`. It runs no code."""
    try:
        tree = stored.unpack(KIND, Path(path).expanduser().read_bytes(), path)
    except OSError as error:
        raise InputError(f"cannot read the model file {path}: {error.strerror}.") from None
    sizes = spaces.from_json(tree["observation_space"]), spaces.from_json(tree["action_space"])
    if "frames" in tree:
        return FrameModel(*sizes, tree["model"], FrameSettings.parse(tree["frames"]), tree["sample"])
    return VectorModel(*sizes, tree["model"], tree["survival_bonus"])
