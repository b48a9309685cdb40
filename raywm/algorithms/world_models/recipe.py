"""Defaults that only work together. An experiment that names `search.method` has the paper's instead."""

from raywm.policies.frames import FrameSettings
from raywm.stored import Tree
from raywm.worlds.settings import laid_over

# M's errors grow along a dream, so it is short and starts from a real state.
DREAM: Tree = {
    "world": "dream",
    "world_model": {
        "latent": 16,
        "hidden": 128,
        "mixtures": 3,
        "vae": {"batch": 32, "learning_rate": 2e-3},
        "memory": {"batch": 16, "learning_rate": 3e-3},
    },
    "dream": {"start": "anywhere", "endings": "expected", "temperature": 0.5},
}
DREAM_DECISIONS = 25
# Each round shows M the states that the controller learned to reach in the one before.
ROUNDS: Tree = {"count": 3, "generations": 40, "share": 0.25}
PPO: Tree = {
    "policy": {"kind": "mlp", "hidden": [64, 64], "activation": "elu", "squash": "clip", "normalise": True},
    # Dreams are cheap, so each is learned from only twice. A rate that follows the KL would soon end all exploring.
    "ppo": {
        "epochs": 2,
        "batch_size": 1024,
        "actor_lr": 5e-4,
        "target_kl": 0,
        "entropy": 0.01,
        "std": 0.4,
        "average": 0.9,
    },
}
# Over the hundreds of weights that read h, CMA-ES needs more episodes than a few minutes give.
SEARCH: Tree = {"method": "openes", "population": 64, "sigma": 0.04, "learning_rate": 0.012}
# The search's noise is sized for standardised features.
SEARCHED: Tree = {"search": SEARCH, "policy": {"normalise": True}}
# A short dream's first state decides most of its return, so all members start in the same ones.
SEARCHED_DREAMS: Tree = {"episodes": 16, "same_episodes": True}
# Nothing corrects a dream with no environment, so it is shorter still, and pays for what the Ms disagree on.
OFFLINE: Tree = {"dream": {"penalty": 0.5}, "rounds": {"count": 1}, "eval": {"episodes": 100}}
OFFLINE_DECISIONS = 15


def usual(given: Tree) -> Tree:
    search = given.get("search", {})
    if not isinstance(search, dict) or "method" in search:
        return given
    given = given | {"policy": given.get("policy") or {}}
    given = laid_over(PPO if reinforces(given) else SEARCHED, given)
    if not _dreams(given):
        return given
    model = given.get("world_model")
    is_given = isinstance(model, dict) and model.get("from")
    return _in_dream(given if is_given else laid_over({"rounds": ROUNDS}, given), DREAM_DECISIONS)


def offline(given: Tree) -> Tree:
    return _in_dream(laid_over(OFFLINE, given), OFFLINE_DECISIONS)


def reinforces(given: Tree) -> bool:
    return str(given.get("learner")).strip().lower() == "ppo"


def _dreams(given: Tree) -> bool:
    if "world" in given:
        return str(given["world"]).strip().lower() == "dream"
    # A dream would never use up a budget of real steps.
    stop = given.get("stop")
    return not isinstance(stop, dict) or [name for name, limit in stop.items() if limit is not None] != ["env_steps"]


def _in_dream(given: Tree, decisions: int) -> Tree:
    given = laid_over(DREAM if reinforces(given) else DREAM | SEARCHED_DREAMS, given)
    if not isinstance(given["dream"], dict) or given["dream"]["start"] != "anywhere":
        return given
    repeat = FrameSettings.parse(given.get("frames", {}), "frames").action_repeat
    return laid_over({"dream": {"max_steps": decisions * repeat}}, given)
