"""Taking episodes (`data`) or a trained V and M (`world_model.from`) from elsewhere."""

from pathlib import Path
from typing import Any

from raywm import spaces, stored
from raywm.algorithms.world_models.stages import Frozen
from raywm.data.store import Store, find_files
from raywm.errors import InputError
from raywm.policies.frames import FrameSettings
from raywm.settings import Settings
from raywm.stored import Tree
from raywm.upgrade import evolution as upgrade
from raywm.worlds.real.absent import with_absent_env
from raywm.worlds.real.description import EnvDescription
from raywm.worlds.settings import laid_over

KIND = "world model"
MODEL = "world_model.safetensors"
GIVEN_MODEL = "given_model.safetensors"
GIVEN_EPISODES = "episodes-given-"
SIZES = ("latent", "width", "hidden", "mixtures", "sample")


def pack_model(frozen: Frozen, frames: FrameSettings, settings: Any) -> bytes:
    """The file that `world_model.from` reads. `settings` are those of `world_model`."""
    saved = {
        "model": frozen.model,
        "starts": frozen.starts,
        "recalled": frozen.recalled,
        "frames": frames.dump(),
        "settings": _sizes(settings),
        "reward_head": settings.memory.reward_head,
    }
    return stored.pack(KIND, saved)


def unpack_model(data: bytes, source: object) -> Tree:
    return upgrade.world_model(stored.unpack(KIND, data, source))


def _sizes(settings: Settings) -> Tree:
    return {name: getattr(settings, name) for name in SIZES}


def _model_file(path: str) -> Path:
    return (find_files(path, MODEL) or [Path(path)])[0]


def _read_model(path: str) -> Tree:
    file = _model_file(path)
    if not file.is_file():
        message = f"{path} holds no trained world model. Name a run that has begun to evolve."
        raise InputError(message, "world_model.from")
    try:
        return unpack_model(file.read_bytes(), file)
    except InputError as error:
        raise InputError(error.message, "world_model.from") from None


def shard_files(path: str) -> list[Path]:
    return find_files(path, "episodes-*.parquet")


def _open_shard(path: Path) -> Any:
    from raywm.data.shards import Shard  # The settings import this module, and fitting V and M needs no pyarrow.

    return Shard(path, path)


def _frames_of(shard: Any) -> Tree:
    return upgrade.saved_frames(shard.about["frames"])


def with_saved_settings(given: Tree) -> Tree:
    """Fill in what the experiment leaves unsaid from the model or the episodes that it reuses."""
    frames = given.get("frames", {})
    model = given.get("world_model", {})
    if not isinstance(frames, dict) or not isinstance(model, dict):
        return given
    source = model.get("from")
    if isinstance(source, str) and _model_file(source).is_file():
        saved = _read_model(source)
        memory = model.get("memory", {})
        if isinstance(memory, dict):
            memory = {"reward_head": saved["reward_head"]} | memory
        model = saved["settings"] | model | {"memory": memory}
        if not saved["recalled"]:  # It lacks the states that the usual dreams start from.
            given = laid_over({"world": "real", "dream": {"start": "first"}}, given)
        return given | {"frames": saved["frames"] | frames, "world_model": model}
    shards = shard_files(given["data"]) if isinstance(given.get("data"), str) else []
    if shards:
        return given | {"frames": _frames_of(_open_shard(shards[0])) | frames}
    return given


def with_recorded_spaces(given: Tree) -> Tree:
    """For an experiment with `data` and no environment."""
    paths = shard_files(given["data"]) if isinstance(given["data"], str) else []
    if not paths:
        raise InputError(f"{given['data']} is no folder of episodes. raywm.write_episodes writes one.", "data")
    first = _open_shard(paths[0])
    recorded = spaces.pair_from_json(first.about)
    if recorded is None:
        raise InputError("does not record its spaces. Give env, or write the episodes again.", "data")
    longest = max(max(_open_shard(path).lengths) for path in paths) * _frames_of(first)["action_repeat"]
    return with_absent_env(given, *recorded, longest)


def _what_v_sees(frames: FrameSettings) -> Tree:
    """The settings that must agree. Another environment may well have another layout or range."""
    shared = {name: getattr(frames, name) for name in ("source", "key", "crop", "size", "grey", "action_repeat")}
    return shared | {"crop": list(frames.crop), "channels in all": frames.shape[2]}


def _require_same(theirs: Tree, mine: Tree, path: object, key: str) -> None:
    differing = [f"{name} {theirs[name]}, not {mine[name]}" for name in mine if theirs[name] != mine[name]]
    if differing:
        raise InputError(f"{path} does not fit this experiment: it was made with {'; '.join(differing)}.", key)


def check(settings: Any, described: EnvDescription) -> None:
    assert described.world.frames
    mine = _what_v_sees(described.world.frames) | {"actions": described.actions.size}
    if settings.world_model.source:
        _check_model(settings, mine)
    if settings.data:
        _check_episodes(settings.data, mine)


def _check_model(settings: Any, mine: Tree) -> None:
    source = settings.world_model.source
    saved = _read_model(source)
    theirs = _what_v_sees(FrameSettings.parse(saved["frames"])) | {"actions": saved["model"]["sizes"]["actions"]}
    _require_same(theirs | saved["settings"], mine | _sizes(settings.world_model), source, "world_model.from")
    if settings.imagines and settings.dream.reward == "head" and not saved["reward_head"]:
        raise InputError(f"the M in {source} has no reward head. Set it to alive.", "dream.reward")
    if settings.reads_m and saved["starts"] is None:
        raise InputError(f"{source} trained V alone, and these settings need M.", "world_model.from")
    if settings.imagines and settings.dream.start == "anywhere" and not saved["recalled"]:
        raise InputError(f"{source} kept only first frames to dream from. Use data={source} instead.", "dream.start")


def _check_episodes(folder: str, mine: Tree) -> None:
    count = 0
    for path in shard_files(folder):
        shard = _open_shard(path)
        theirs = _what_v_sees(FrameSettings.parse(_frames_of(shard))) | {"actions": shard.about["actions"]}
        _require_same(theirs, mine, path, "data")
        count += len(shard.lengths)
    if count < 2:
        raise InputError(
            f"{folder} holds {count} episodes in episodes-*.parquet; at least 2 are needed. "
            "raywm.write_episodes writes such files.",
            "data",
        )


def take(settings: Any, store: Store) -> None:
    if settings.world_model.source:
        store.link(_model_file(settings.world_model.source), GIVEN_MODEL)
    if settings.data:
        for index, path in enumerate(shard_files(settings.data)):
            store.link(path, f"{GIVEN_EPISODES}{index:06}.parquet")
