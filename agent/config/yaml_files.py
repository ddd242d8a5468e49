"""Reading users' YAML, within limits: a few hundred bytes of aliases can stand for gigabytes."""

import functools
from pathlib import Path
from typing import cast

import yaml

from agent.config.keys import Values
from agent.core.errors import UserError

_LARGEST_FILE, _MOST_ENTRIES = 10**6, 20_000


def _check_size(text: str) -> None:
    @functools.cache
    def entries(node: yaml.Node | None) -> int:
        if isinstance(node, yaml.MappingNode):
            return 1 + sum(entries(name) + entries(value) for name, value in node.value)
        return 1 + (sum(map(entries, node.value)) if isinstance(node, yaml.SequenceNode) else 0)

    if entries(yaml.compose(text, yaml.SafeLoader)) > _MOST_ENTRIES:
        raise ValueError(f"with its aliases, it is over the limit of {_MOST_ENTRIES:,} entries")


def hydra_message(error: Exception) -> str:
    return " ".join(str(error).split("Config search path")[0].split("full_key")[0].split())


def read_yaml(path: Path) -> Values:
    """A file's top-level mapping, with nothing interpolated."""
    from omegaconf import OmegaConf
    from omegaconf.errors import OmegaConfBaseException

    try:
        if path.stat().st_size > _LARGEST_FILE:
            raise ValueError("it is over the limit of 1 MB")
        _check_size(text := path.read_text("utf-8-sig"))
        tree = OmegaConf.to_container(OmegaConf.create(text))
    except RecursionError:
        raise UserError(f"{path} is nested too deeply, or an alias in it holds itself.") from None
    except (OSError, ValueError, AssertionError, yaml.YAMLError, OmegaConfBaseException) as error:
        reason = error.strerror if isinstance(error, OSError) else hydra_message(error)
        raise UserError(f"{path} cannot be read as UTF-8 YAML: {reason}.") from None
    if not isinstance(tree, dict):
        raise UserError(f"{path} must hold lines of key: value.")
    return cast(Values, tree)
