"""The table of public names in docs/architecture.md."""

import pkgutil
import re

import pytest

from tests.helpers import TESTS

PAGE = (TESTS.parent / "docs" / "architecture.md").read_text()
PUBLIC = {
    owner: re.findall(r"`(\w+)`", names)
    for owners, names in re.findall(r"^\| (`raywm.*?) \| (.*) \|$", PAGE.partition("## Public names")[2], re.MULTILINE)
    for owner in re.findall(r"`(.*?)`", owners)
}


@pytest.mark.parametrize("name", PUBLIC)
def test_what_is_listed_exists_and_what_is_exported_is_listed(name):
    owner = pkgutil.resolve_name(name)
    declared = {key for kind in getattr(owner, "__mro__", ()) for key in vars(kind).get("__annotations__", ())}
    assert [each for each in PUBLIC[name] if not hasattr(owner, each) and each not in declared] == []
    assert set(getattr(owner, "__all__", ())) <= set(PUBLIC[name])


def test_the_example_imports_only_public_names():
    example = (TESTS.parent / "examples" / "climb.py").read_text()
    for module, names in re.findall(r"^from (raywm\S*) import (.*)$", example, re.MULTILINE):
        assert all(name in PUBLIC[module] or f"{module}.{name}" in PUBLIC for name in names.split(", "))
