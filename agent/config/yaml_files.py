"""Reading users' YAML, within limits: a few hundred bytes of aliases can stand for gigabytes."""

import functools
import re
from pathlib import Path
from typing import cast

import yaml

from agent.config.fields import POINTED_THOUSANDS
from agent.config.keys import Values, keys
from agent.config.schema import Train
from agent.core.errors import UserError

_LARGEST_FILE, _MOST_ENTRIES = 10**6, 20_000
_OTHER_BASE = re.compile(r"[-+]?(0[0-7_]+|[1-9][\d_]*(:[0-5]?\d)+(\.\d*)?)")  # 8 and 60


def _check_size(root: yaml.Node | None) -> None:
    @functools.cache
    def entries(node: yaml.Node | None) -> int:
        if isinstance(node, yaml.MappingNode):
            return 1 + sum(entries(name) + entries(value) for name, value in node.value)
        return 1 + (sum(map(entries, node.value)) if isinstance(node, yaml.SequenceNode) else 0)

    if entries(root) > _MOST_ENTRIES:
        raise ValueError(f"with its aliases, it is over the limit of {_MOST_ENTRIES:,} entries")


@functools.cache
def _count_names() -> set[str]:
    """The last names of the keys that take whole numbers."""
    counts = [name for name, key in keys(Train).items() if "_read_count" in repr(key.field)]
    return {name.rpartition(".")[2] for name in counts}


def _check_numbers(node: yaml.Node | None, name: str = "") -> None:
    """Refuse the numbers that YAML reads otherwise than people, and the command line, do."""
    if isinstance(node, yaml.MappingNode):
        for key, value in node.value:
            _check_numbers(value, str(key.value))
    elif isinstance(node, yaml.SequenceNode):
        for value in node.value:
            _check_numbers(value, name)
    elif isinstance(node, yaml.ScalarNode) and not node.style:
        is_count = name.rpartition(".")[2] in _count_names()
        text, line = node.value, node.start_mark.line + 1
        if _OTHER_BASE.fullmatch(text) or (is_count and POINTED_THOUSANDS.fullmatch(text)):
            raise UserError(
                f"line {line}: YAML reads {name}: {text} as {yaml.safe_load(text):g}. "
                "Write a number in plain digits, or text in quotes"
            )


def hydra_message(error: Exception) -> str:
    return " ".join(str(error).split("Config search path")[0].split("full_key")[0].split())


def read_yaml(path: Path) -> Values:
    """A file's top-level mapping, with nothing interpolated."""
    from omegaconf import OmegaConf
    from omegaconf.errors import OmegaConfBaseException

    try:
        if path.stat().st_size > _LARGEST_FILE:
            raise ValueError("it is over the limit of 1 MB")
        text = path.read_text("utf-8-sig")
        _check_size(root := yaml.compose(text, yaml.SafeLoader))
        _check_numbers(root)
        tree = OmegaConf.to_container(OmegaConf.create(text))
    except UserError as error:
        raise UserError(f"{path}, {error}.") from None
    except RecursionError:
        raise UserError(f"{path} is nested too deeply, or an alias in it holds itself.") from None
    except (OSError, ValueError, AssertionError, yaml.YAMLError, OmegaConfBaseException) as error:
        reason = error.strerror if isinstance(error, OSError) else hydra_message(error)
        raise UserError(f"{path} cannot be read as UTF-8 YAML: {reason}.") from None
    if not isinstance(tree, dict):
        raise UserError(f"{path} must hold lines of key: value.")
    return cast(Values, tree)
