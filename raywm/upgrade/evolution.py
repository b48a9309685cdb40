"""ES, ES-MAML and World Models."""

from raywm.stored import Tree


def settings(values: Tree) -> None:
    if values["algorithm"] in ("es", "es-maml", "world-models"):
        values["policy"] = {"sample": False, "mask": False} | values["policy"]
    if values["algorithm"] == "world-models":
        values["frames"] = {"inspect": False, "size": 64} | values["frames"]
        models = values["world_model"]
        models["vae"] = {"start_from_mean": False, "sprite_weight": 1} | models["vae"]


def state(stored: Tree, settings: Tree) -> None:
    pass
