"""ES, ES-MAML and World Models."""

from pathlib import Path

from raywm import stored
from raywm.stored import Tree

_FAR = 1_000_000  # Iterations: the end of a schedule that is never meant to level off.
# How an image was read when its shape and type alone decided.
_PLAIN_READING = {"range": "dtype", "channels": 3, "stack": 1}


def settings(values: Tree, policy: Path | None = None) -> None:
    """`policy` is the trial's last one."""
    if values["algorithm"] not in ("es", "es-maml", "world-models"):
        return
    values["policy"] = {"sample": False, "mask": False} | values["policy"]
    if values["search"]["method"] == "auto":
        values["search"].setdefault("costly", False)
    if values["algorithm"] == "world-models":
        _frames_settings(values, policy)
        models = values["world_model"]
        models["vae"] = {"start_from_mean": False, "sprite_weight": 1} | models["vae"]
        values["collect"].setdefault("patience_ends", False)
    renamed_keys(values)


def _frames_settings(values: Tree, policy: Path | None) -> None:
    frames = values["frames"]
    if _reads_plainly(frames) and policy and policy.is_file():
        # The image was also chosen by other rules, and only the policy says which it was.
        taken = stored.unpack("policy", policy.read_bytes(), policy)["vision"]["frames"]
        frames |= {"source": taken["source"], "key": taken["key"]}
    values["frames"] = {"size": 64} | saved_frames(frames)


def renamed_keys(values: Tree) -> None:
    """Any experiment, whole or as it was typed. A key that cannot be translated stays, and is refused as unknown."""
    if values.get("algorithm") in ("es", "es-maml"):
        _growing_cut(values)
    if values.get("algorithm") != "world-models":
        return
    dream = _group(values, "dream")
    if isinstance(dream.get("max_reward"), int | float | None):
        most = dream.pop("max_reward", None)
        if most is not None and values.get("world") == "dream":
            values["reward_clip"] = [None, most]
    collect = _group(values, "collect")
    if isinstance(collect.get("patience_ends"), bool):
        terminates = collect.pop("patience_ends")
        patience = values.get("patience")
        if patience is not None and "steps" not in _group(values, "patience"):
            values["patience"] = {"steps": patience, "terminates": terminates}
    if isinstance(_group(values, "frames").get("inspect"), bool):
        values["frames"] = saved_frames(values["frames"])


def _growing_cut(values: Tree) -> None:
    start = values.get("train_steps")
    growth = values.get("train_steps_growth")
    if growth == 0 and not _group(values, "train_steps").keys() & {"iterations", "env_steps"}:
        del values["train_steps_growth"]
    elif isinstance(start, int) and isinstance(growth, int) and growth > 0:
        del values["train_steps_growth"]
        values["train_steps"] = {"iterations": [[0, start], [_FAR, start + _FAR * growth]]}


def _group(values: Tree, name: str) -> Tree:
    return values[name] if isinstance(values.get(name), dict) else {}


def _reads_plainly(frames: Tree) -> bool:
    """As `inspect: false` asked, and as was the only way before frames had a `layout`."""
    return not frames.get("inspect", "layout" in frames)


def saved_frames(frames: Tree) -> Tree:
    """The `frames` settings of a trial, a shard or a model."""
    today = {name: value for name, value in frames.items() if name != "inspect"}
    if not _reads_plainly(frames):
        return today
    left_open = {name: value for name, value in _PLAIN_READING.items() if frames.get(name) in (None, "auto")}
    return {"layout": "auto"} | today | left_open


def world_model(saved: Tree) -> Tree:
    """The file that `world_model.from` reads."""
    return {"recalled": None} | saved | {"frames": saved_frames(saved["frames"])}


def state(tree: Tree, settings: Tree) -> None:
    if settings["algorithm"] == "world-models":
        _world_models_state(tree, settings)
    elif settings["algorithm"] in ("es", "es-maml") and "present" in tree:
        for candidate in filter(None, (tree["present"], tree["kept"])):
            _candidate(candidate)
        tree.setdefault("review", None)
    elif settings["algorithm"] in ("es", "es-maml"):
        _es(tree)


def _es(tree: Tree) -> None:
    tree.setdefault("choice", {})
    tree.setdefault("ahead", [])


def _candidate(tree: Tree) -> None:
    if "course" in tree:
        names = {"attempt": "number", "refinements": "stalls", "effort": "multiplier"}
        tree["attempt"] = {names.get(name, name): value for name, value in tree.pop("course").items()}
    _es(tree["es"])


def _world_models_state(tree: Tree, settings: Tree) -> None:
    tree["evolution"].setdefault("choice", {})
    tree.setdefault("peers", [])
    if "cursor" in tree:
        return
    tree["cursor"] = {name: tree.pop(name) for name in ("round", "stage", "position", "episodes", "shards")}
    given = {
        "episodes": settings["collect"]["episodes"],
        "v_batches": settings["world_model"]["vae"]["batches"],
        "m_batches": settings["world_model"]["memory"]["batches"],
    }
    tree["lengths"] = tree.pop("effort", None) or {name: value for name, value in given.items() if value != "auto"}
    dream_starts = {name: tree.pop(name, None) for name in ("starts", "recalled")}
    tree["frozen"] = tree["frozen"] and {"model": tree["frozen"], **dream_starts}
    tree["frames"] = saved_frames(tree["frames"]) if "frames" in tree else {}
