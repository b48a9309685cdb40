"""Policy files."""

from raywm.stored import Tree

# Earlier releases wrote these only if they had other values.
_NETWORK: Tree = {"filters": [8, 8], "images": "auto", "channels": "auto", "kwargs": {}, "choice": {}}


def policy(tree: Tree) -> None:
    tree["network"] = _NETWORK | tree["network"]
    tree.setdefault("survival_bonus", 0.0)
    if "shapes" in tree:
        tree.setdefault("attributes", {})
        tree.setdefault("probe", None)
    if tree["vision"]:
        tree["vision"]["frames"].pop("inspect", None)
        tree["vision"].setdefault("temperature", 1.0)
