"""`${env:NAME}`: an environment variable that is read where it is needed, and whose value is never stored."""

import os
import re
import urllib.parse

from raywm.errors import InputError, RunError

REFERENCE = re.compile(r"\$\{env:([^{}]*)\}")
SHORTEST_HIDDEN = 4  # A shorter value is no secret, and hiding it would garble line numbers.
_names_by_value: dict[str, str] = {}


def read(name: str) -> str:
    if not re.fullmatch(r"[A-Za-z_]\w*", name):
        raise InputError(f"${{env:{name}}} does not name an environment variable. Write it as in ${{env:MY_TOKEN}}.")
    if name not in os.environ:
        raise InputError(f"the environment variable {name} is not set. Set it wherever raywm runs, on every node.")
    value = os.environ[name]
    # A message may quote the value, put it in a URL, or show one line of it.
    for form in (value, repr(value)[1:-1], urllib.parse.quote(value, safe=""), *value.splitlines()):
        if len(form) >= SHORTEST_HIDDEN:
            _names_by_value[form] = name
    return value


def expand(text: str) -> str:
    return REFERENCE.sub(lambda match: read(match[1]), text)


def hide(text: str) -> str:
    """With each value that this process has read written as its reference again."""
    if not _names_by_value:
        return text
    values = "|".join(map(re.escape, sorted(_names_by_value, key=len, reverse=True)))
    pattern = f"({REFERENCE.pattern})|{values}"  # References stay as they are, so that hiding twice does no harm.
    return re.sub(pattern, lambda match: match[1] or f"${{env:{_names_by_value[match[0]]}}}", text)


def hidden_in(error: InputError | RunError) -> InputError | RunError:
    """The same error, fit to be stored or sent on."""
    if hide(str(error)) == str(error):
        return error
    return InputError(hide(error.message), error.key) if isinstance(error, InputError) else RunError(hide(str(error)))
