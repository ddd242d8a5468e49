"""What must not leave this machine: local paths, and whatever looks like a credential."""

import ast
import os
import re
from collections.abc import Mapping
from pathlib import PureWindowsPath
from typing import Any
from urllib.parse import unquote

WITHHELD = "<withheld>"
_SECRET_WORD = re.compile(
    r"(api|access|secret|private|license|auth)?(key|token)s?|secrets?|pass(word|wd|phrase)?|pwd"
    r"|credentials?|auth(orization)?|cookies?|bearer|dsn"
)
_COUNTING_WORDS = {"n", "num", "max", "min"}  # as in `num_keys` and `max_tokens`
_SECRET_TEXT = re.compile(
    r"://[^/\s@]+@"  # a URL with a user, and perhaps a password
    r"|\b(?i:bearer) \S+"
    r"|\b(sk|pk|hf|gh[pousr]|xox[abp]|glpat)[-_][\w-]{12,}|\bAKIA[A-Z0-9]{12,}|\beyJ[\w-]{12,}\."
    r"|\b(?=[A-Za-z]*\d)(?=\d*[A-Za-z])[A-Za-z0-9]{32,}\b"  # a long run of letters and digits
    r"|-----BEGIN"
)
_ASSIGNMENT = re.compile(r"""([\w.-]+)(['"]?\s*[=:](?!//)\s*)('[^']*'|"[^"]*"|[^\s,;&?)}'"]+)""")
_ABSOLUTE_PATH = re.compile(
    r"""(?:\w+:///|(?<![^\s=,;:'"(\[{])(?:~\w*/|/(?!/)|\.\.?[/\\]|[A-Za-z]:[/\\](?!/)|\\\\))"""
    r"""[\w.~$-][^\s,;'")\]}]*"""
)


def names_a_secret(name: str) -> bool:
    """Whether a keyword such as `api_key` or `accessToken` is one that holds a credential."""
    spaced = re.sub(r"(?<=[a-z])(?=[A-Z])", " ", name).lower()
    words = set(re.findall(r"[a-z]+", spaced))
    return any(map(_SECRET_WORD.fullmatch, words)) and not words & _COUNTING_WORDS


def is_secret(name: str, value: Any) -> bool:
    if isinstance(value, Mapping):
        return any(is_secret(f"{name}.{inner}", each) for inner, each in value.items())
    if isinstance(value, list | tuple):
        return any(is_secret(name, each) for each in value)
    if isinstance(value, int) and not isinstance(value, bool):
        return names_a_secret(name) and value >= 1000  # a PIN, and no count or switch
    if not isinstance(value, str) or not value:
        return False
    assigns_one = any(names_a_secret(each[1]) for each in _ASSIGNMENT.finditer(value))
    return names_a_secret(name) or assigns_one or bool(_SECRET_TEXT.search(value))


def is_path(value: Any) -> bool:
    """Whether it holds an absolute path, or a relative one that leads to something here."""
    if isinstance(value, Mapping):
        return is_path([*value, *value.values()])
    if isinstance(value, list | tuple):
        return any(map(is_path, value))
    if not isinstance(value, str):
        return False
    has_parts = re.search(r"\w[./\\]", value)
    return bool(_ABSOLUTE_PATH.search(value) or (has_parts and os.path.exists(value)))  # noqa: PTH110


def is_private(name: str, value: Any) -> bool:
    return is_secret(name, value) or is_path(value)


def shareable(values: Mapping[str, Any]) -> dict[str, Any]:
    """Dotted keys, with `WITHHELD` in place of each private keyword for the user's own code."""
    shared = dict(values)
    for key, value in values.items():
        _, is_keyword, name = key.partition("kwargs.")
        if is_keyword and is_private(name, value):
            shared[key] = WITHHELD
        elif key in ("wrappers", "network.trunk_layers"):
            shared[key] = [shareable_call(each) for each in value]
    return shared


def shareable_call(text: str) -> str:
    """`module:Class(token='a1')` -> `module:Class(token='<withheld>')`."""
    name, bracket, arguments = text.partition("(")
    try:
        call: Any = ast.parse(f"call{bracket}{arguments}", mode="eval").body
        keywords = {each.arg: ast.literal_eval(each.value) for each in call.keywords}
    except (SyntaxError, ValueError, AttributeError):
        return without_private(text)
    shared = {key: WITHHELD if is_private(key, each) else each for key, each in keywords.items()}
    if shared == keywords:
        return text
    return f"{name}({','.join(f'{key}={each!r}' for key, each in shared.items())})"


def is_withheld(value: Any) -> bool:
    return WITHHELD in str(value)


def without_private(text: str) -> str:
    """A message or a folder's name, with no credential, and with only the last name of a path."""

    def assigned(found: re.Match[str]) -> str:
        return f"{found[1]}{found[2]}{WITHHELD}" if names_a_secret(found[1]) else found[0]

    text = _SECRET_TEXT.sub(WITHHELD, _ASSIGNMENT.sub(assigned, unquote(text)))
    return _ABSOLUTE_PATH.sub(lambda found: PureWindowsPath(found[0]).name, text)
