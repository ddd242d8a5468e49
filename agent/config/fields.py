"""What a key is made of: a type that reads values as people write them, and its traits."""

import os
import re
from collections.abc import Callable, Mapping
from decimal import Decimal
from enum import IntEnum
from typing import TYPE_CHECKING, Annotated, Any, Literal, NamedTuple

import yaml
from pydantic import BaseModel, BeforeValidator, ConfigDict, Field

from agent.core import plugins

if TYPE_CHECKING:
    from agent.config.schema import Train

GROUPED_DIGITS = re.compile(r"[1-9]\d{0,2}(,\d{3})+")
POINTED_THOUSANDS = re.compile(r"[1-9]\d{0,2}\.000")
_COUNT = re.compile(r"([-+]?(?:\d+\.?\d*|\.\d+)(?:e\+?\d{1,2})?)([kmb]?)")
_SCALES = {"": 1, "k": 10**3, "m": 10**6, "b": 10**9}


class Role(IntEnum):
    """How closely a key is tied to its run. Each role is stricter than the one before."""

    OPERATIONAL = 0  # where, how long and how visibly the run goes on: it stays the same run
    TUNABLE = 1  # may change in a resume
    FIXED = 2  # may not
    INHERITED = 3  # and `init=` takes it from the weights, unless it is given
    SHAPE = 4  # and the weights fit no other value


class Only(NamedTuple):
    """When a key has any effect. The test gets the settings and the environment's kind."""

    text: str
    holds: Callable[["Train", str], object]


def key(default: Any, meaning: str, role: Role = Role.TUNABLE, only: Only | None = None) -> Any:
    traits: Any = {"role": role, "only": only}
    return Field(default=default, description=meaning, json_schema_extra=traits)


def section(kind: type["Section"], meaning: str = "") -> Any:
    return Field(default_factory=kind, description=meaning)


def split_list(text: str) -> list[str]:
    """Split at the commas that are outside brackets and quotes."""
    parts, depth, quote = [""], 0, ""
    for letter in text:
        if quote:
            quote = "" if letter == quote else quote
        elif letter in "'\"" and (depth or not parts[-1].strip()):
            quote = letter
        elif letter in "([{":
            depth += 1
        elif letter in ")]}":
            depth -= 1
        if letter == "," and not depth and not quote:
            parts.append("")
        else:
            parts[-1] += letter
    return [part.strip() for part in parts]


def unquote(text: str) -> str:
    return text[1:-1] if len(text) > 1 and text[0] == text[-1] and text[0] in "'\"" else text


def _read_number(value: object) -> object:
    if isinstance(value, bool):
        raise ValueError("should be a number. YAML reads yes, no, on and off as true or false")
    return value


def _read_count(value: object) -> object:
    if not isinstance(value, str):
        return _read_number(value)
    text = value.strip().lower().replace("_", "")
    if POINTED_THOUSANDS.fullmatch(text):
        raise ValueError(f"may mean {text.replace('.', '')} or {text[:-4]}. Write it with no point")
    match = _COUNT.fullmatch(text.replace(",", "") if GROUPED_DIGITS.fullmatch(text) else text)
    number = Decimal(match[1]) * _SCALES[match[2]] if match else None
    if number is None or number != int(number):
        raise ValueError("should be a whole number, such as 50000, 50_000, 5e4 or 50k")
    return int(number)


def _read_text(value: Any) -> object:
    return os.fspath(value) if isinstance(value, os.PathLike) else value


def _read_code(value: object) -> object:
    return plugins.name_of(value) if callable(value) else value


def _read_env(value: object) -> object:
    return plugins.name_of(value) + plugins.CALL if callable(value) else value


def _read_words(value: object) -> object:
    words = _read_list(value)
    return [str(each) for each in words] if isinstance(words, list | tuple) else [str(words)]


def _read_list(value: object) -> object:
    if not isinstance(value, str):
        return value
    inner = value[1:-1] if value.startswith("[") and value.endswith("]") else value
    return [unquote(part) for part in split_list(inner) if part]


def _read_labels(value: object) -> object:
    """`{name: text, ...}`, where the space after a colon may be missing."""
    if not isinstance(value, str):
        return value
    try:
        pairs = dict(yaml.load(value, yaml.BaseLoader))
    except (yaml.YAMLError, TypeError, ValueError):
        raise ValueError("should be like {NAME: TEXT, NAME: TEXT}") from None
    return dict((name, text) if text else name.rpartition(":")[::2] for name, text in pairs.items())


Count = Annotated[int, BeforeValidator(_read_count), Field(ge=0, lt=2**63)]
Size = Annotated[Count, Field(ge=1)]
Number = Annotated[float, BeforeValidator(_read_number)]
Chance = Annotated[Number, Field(ge=0, le=1)]
Positive = Annotated[Number, Field(gt=0)]
Amount = Annotated[Number, Field(ge=0)]
Episodes = Annotated[Size, Field(le=100_000)]
Text = Annotated[str, BeforeValidator(_read_text), Field(min_length=1)]
Code = Annotated[Text, BeforeValidator(_read_code)]  # a built-in part, or module:Class
Texts = Annotated[list[Text], BeforeValidator(_read_list)]
Codes = Annotated[list[Code], BeforeValidator(_read_list)]
Env = Annotated[Text, BeforeValidator(_read_env)]
Combinations = Annotated[
    list[Annotated[list[str], BeforeValidator(_read_words)]], BeforeValidator(_read_list)
]
Labels = Annotated[Mapping[str, Text], BeforeValidator(_read_labels)]
Keywords = dict[str, Any]
Device = Literal["auto", "cpu", "cuda", "mps"]


class Section(BaseModel):
    """A group of keys. Unknown names and values of the wrong type are refused."""

    model_config = ConfigDict(
        extra="forbid", allow_inf_nan=False, defer_build=True, validate_default=True
    )


class Command(Section):
    """The keys that every command takes."""

    as_json: bool = Field(
        default=False,
        alias="json",
        description="print one JSON object",
        json_schema_extra={"role": Role.OPERATIONAL},
    )
