"""Keeping credentials out of all that is made for sharing: exports, reports, figures and trackers.

A setting is hidden if its name is a credential's. Among `kwargs`, whose names raywm cannot know, so is any text that
is not made of plain words. A URL loses its user, its password and its query wherever it stands.
"""

import json
import re
from typing import Any

MASK = "***"
SHORTEST_SECRET = 4  # A shorter one is hidden where it is set, but not looked for in other text.
SMALLEST_PIN = 1000

_CREDENTIAL = (
    r"(?:pass(?:word|wd|phrase|code)s?|secrets?|token|credentials?|(?:api|access|auth|private|secret)keys?|authori[sz]ation"
    r"|(?<![a-z])(?:pass|pwd?|pin|key|o?auth|authentication|creds?|login|cookies?|bearer|jwt|signature|licen[cs]e|dsn))"
    r"(?![a-z])"
)
_USER_INFO = re.compile(r"(?<=://)(?P<secret>[^\s/]+|[^\s/:]*:\S+)(?=@)")
_QUERY = re.compile(r"(?P<before>://[^\s?#]*[?#])(?P<secret>[^\s'\"]+)")
_BARE_LOGIN = re.compile(r"(?P<before>(?<![\w.-])[\w.-]+:)(?P<secret>[^\s/@]+)(?=@[\w(\[])")
_ASSIGNMENT = re.compile(
    rf"(?P<before>{_CREDENTIAL}['\"]?\s*=\s*|(?:bearer|authorization['\"]?:)\s+)"
    r"(?P<secret>'[^']*'|\"[^\"]*\"|(?:basic |bearer |token )?[^\s,;&]+)",
    re.IGNORECASE,
)
_VARIABLE = re.compile(r"\$\{env:\w+\}")  # It names a secret without holding it.
_PLAIN_WORD = re.compile(r".{,7}|\d{,8}|[A-Z]?[a-z]{1,20}(?:[A-Z][a-z]{2,20})*\d{,4}")
_PLAIN_SIGNS = re.compile(r"[\w\s./\\,:+~*()<>|\[\]-]*")


def masked(settings: Any) -> Any:
    """A copy of settings, nested or by dotted key, with MASK in the place of each credential."""
    return Secrets().hide(settings)


def is_masked(settings: Any) -> bool:
    """Whether something was left out of these settings."""
    return MASK in json.dumps(settings, default=str)


class Secrets:
    """The credentials of some settings, so that they can also be taken out of a message that quotes them."""

    def __init__(self, *settings: Any) -> None:
        self._found: set[str] = set()
        for each in settings:
            self.hide(each)

    def hide(self, value: Any, path: tuple[str, ...] = ()) -> Any:
        """`path` holds the names that lead to the value."""
        if isinstance(value, dict):
            hidden: dict[Any, Any] = {}
            for key, item in zip(value, self._hide_each(list(value.items()), path), strict=True):
                shown = self._without_logins(key) if isinstance(key, str) else key
                hidden[f"{shown} #{len(hidden)}" if shown in hidden else shown] = item
            return hidden
        if isinstance(value, list | tuple):
            return self._hide_each([("", item) for item in value], path)
        if isinstance(value, str):
            return self._hide_text(value, path)
        if isinstance(value, int) and abs(value) >= SMALLEST_PIN and _ends_in_credential(path):
            return self._mask(str(value))
        return value

    def scrub(self, message: str) -> str:
        """An error or a note, without these credentials and without any login that it holds."""
        message = self._without_logins(message)
        for secret in sorted(self._found, key=len, reverse=True):
            for spelling in (secret, repr(secret)[1:-1], json.dumps(secret)[1:-1]):
                message = message.replace(spelling, MASK)
        return message

    def _hide_each(self, items: list[tuple[Any, Any]], path: tuple[str, ...]) -> list[Any]:
        """A value may also be named by the one before it, as in `[--password, x]` or `{name: TOKEN, value: x}`."""
        hidden = []
        before = None
        for key, value in items:
            names = str(key).split(".") if key != "" else []
            if key in ("", "value") and isinstance(before, str) and _ends_in_credential((before,)):
                names.append(before)
            hidden.append(self.hide(value, (*path, *names)))
            before = value
        return hidden

    def _hide_text(self, text: str, path: tuple[str, ...]) -> str:
        if not text or _VARIABLE.fullmatch(text):
            return text
        shown = self._without_logins(text)
        named = path != ("frames", "key") and any(re.search(_CREDENTIAL, _words(name)) for name in path)
        if named or ("kwargs" in path and not _is_plain(shown)):
            return self._mask(text)
        return shown

    def _without_logins(self, text: str) -> str:
        def replace(match: re.Match[str]) -> str:
            return match.groupdict().get("before", "") + self._mask(match["secret"])

        for pattern in (_USER_INFO, _QUERY, _BARE_LOGIN, _ASSIGNMENT):
            text = pattern.sub(replace, text)
        return text

    def _mask(self, secret: str) -> str:
        """A message may quote only a part: the password of a login, or the token after `Bearer`."""
        last_parts = [re.split(r"[\s:=]", part)[-1] for part in secret.strip("'\"").split("&")]
        odd_words = [word for word in re.findall(r"[^\W_]+", secret) if not _PLAIN_WORD.fullmatch(word)]
        self._found |= {each for each in (secret, *last_parts, *odd_words) if len(each) >= SHORTEST_SECRET}
        return MASK


def _words(name: str) -> str:
    """`apiKey` becomes `api_key`."""
    return re.sub(r"(?<=[a-z])(?=[A-Z])", "_", name).lower()


def _ends_in_credential(path: tuple[str, ...]) -> bool:
    """`pin` does, and `token_width` does not."""
    return bool(path and re.search(f"{_CREDENTIAL}$", _words(path[-1])))


def _is_plain(text: str) -> bool:
    """Whether a text reads like a name, a path or a sentence, and not like something that was drawn at random."""
    text = _VARIABLE.sub("", text).replace(f"{MASK}@", "").replace(f"?{MASK}", "")
    return bool(_PLAIN_SIGNS.fullmatch(text)) and all(map(_PLAIN_WORD.fullmatch, re.findall(r"[^\W_]+", text)))
