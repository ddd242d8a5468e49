"""Well-known packages of environments, which run by their ids alone. None is a dependency."""

import importlib
import re
import warnings
from typing import NamedTuple

import gymnasium

from agent.core.errors import UserError


class Package(NamedTuple):
    """A package of environments that is known by name, and how to install it."""

    ids: str  # a pattern for how they start
    module: str
    install: str


_PACKAGES = (
    Package("MinAtar/", "minatar.gym", "minatar"),
    Package("MiniGrid-|BabyAI-", "minigrid", "minigrid"),
    Package(
        "(highway|merge|roundabout|intersection|two-way|u-turn|exit|racetrack|parking)-",
        "highway_env",
        "highway-env",
    ),
    Package("Vizdoom", "vizdoom.gymnasium_wrapper", "vizdoom"),
)


def package_of(name: str) -> Package | None:
    """The package of `MinAtar/Breakout-v1`, with or without a `minatar:` in front."""
    module, _, env_id = name.rpartition(":")
    for package in _PACKAGES:
        spellings = ("", package.module, package.module.partition(".")[0])
        if re.match(package.ids, env_id) and module in spellings:
            return package
    return None


def registered_id(name: str) -> str:
    """What to give `gymnasium.make`, after importing the package that the name belongs to."""
    package, env_id = package_of(name), name.rpartition(":")[2]
    if package is None:
        return name
    if env_id not in gymnasium.registry:
        try:
            module = importlib.import_module(package.module)
        except ModuleNotFoundError as error:
            raise UserError(
                f"env={name} needs {error.name}. Install it with: pip install {package.install}"
            ) from None
        if env_id not in gymnasium.registry and hasattr(module, "register_envs"):
            with warnings.catch_warnings(action="ignore"):
                module.register_envs()  # MinAtar does not register on import
    return env_id
