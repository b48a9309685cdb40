"""Defaults that only work together. An experiment that names `search.method` has the paper's instead."""

from raywm.policies.frames import FrameSettings
from raywm.stored import Tree
from raywm.worlds.settings import laid_over

# Over the hundreds of weights that read h, CMA-ES needs more episodes than a few minutes give.
SEARCH: Tree = {"method": "openes", "population": 64, "sigma": 0.04, "learning_rate": 0.012}
# M's errors grow along a dream, so it is short and starts from a real state. That state then decides most of its
# return, so all members start in the same ones.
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
    "episodes": 16,
    "same_episodes": True,
}
DREAM_DECISIONS = 25
# Each round shows M the states that the controller learned to reach in the one before.
ROUNDS: Tree = {"count": 3, "generations": 40, "share": 0.25}
# Nothing corrects a dream with no environment, so it is shorter still, and pays for what the Ms disagree on.
OFFLINE: Tree = {"dream": {"penalty": 0.5}, "rounds": {"count": 1}, "eval": {"episodes": 100}}
OFFLINE_DECISIONS = 15


def usual(given: Tree) -> Tree:
    search = given.get("search", {})
    if not isinstance(search, dict) or "method" in search:
        return given
    # The search's noise is sized for standardised features.
    given = laid_over({"search": SEARCH, "policy": {"normalise": True}}, given | {"policy": given.get("policy") or {}})
    if not _dreams(given):
        return given
    model = given.get("world_model")
    is_given = isinstance(model, dict) and model.get("from")
    return _in_dream(given if is_given else laid_over({"rounds": ROUNDS}, given), DREAM_DECISIONS)


def offline(given: Tree) -> Tree:
    return _in_dream(laid_over(OFFLINE, given), OFFLINE_DECISIONS)


def _dreams(given: Tree) -> bool:
    if "world" in given:
        return str(given["world"]).strip().lower() == "dream"
    # A dream would never use up a budget of real steps.
    stop = given.get("stop")
    return not isinstance(stop, dict) or [name for name, limit in stop.items() if limit is not None] != ["env_steps"]


def _in_dream(given: Tree, decisions: int) -> Tree:
    given = laid_over(DREAM, given)
    if not isinstance(given["dream"], dict) or given["dream"]["start"] != "anywhere":
        return given
    repeat = FrameSettings.parse(given.get("frames", {}), "frames").action_repeat
    return laid_over({"dream": {"max_steps": decisions * repeat}}, given)
