"""Whether an environment, as it is today, fits the weights that a snapshot holds."""

import math
from dataclasses import replace

from agent import config
from agent.checkpoint import build, sharing
from agent.checkpoint.snapshots import Snapshot
from agent.config.keys import Values
from agent.config.schema import NO_ENV
from agent.core.errors import UserError
from agent.envs import lookup, names
from agent.envs.spec import EnvInfo


def fitted(source: Snapshot, settings: config.Train) -> EnvInfo:
    """The environment of `settings`, as the snapshot's weights can play it."""
    return alike(source, settings, build.probe(settings)) if settings.has_env else source.info


def alike(source: Snapshot, settings: config.Train, new: EnvInfo) -> EnvInfo:
    """`new`, read as the weights know it if it is theirs. Another environment must look alike."""
    old = source.info
    was, now = (build.blank_frame(settings, each).shape for each in (old, new))
    if NO_ENV in (old.name, new.name):  # logs know neither the game's name nor its actions'
        is_theirs = _sizes(old) == _sizes(new)
        same_actions = len(old.actions) == len(new.actions)
    else:
        reads_alike = _sizes(old) == _sizes(new) and (was == now or _codes(old) == _codes(new))
        is_theirs = names.same_game(old.name, new.name) and reads_alike
        same_actions = old.actions == new.actions
    if not (same_actions and (is_theirs or was == now)):
        raise UserError(
            f"{source.folder} is for {old.name}, with frames of {was} and the actions "
            f"{', '.join(old.actions)}. {new.name} has frames of {now} and the actions "
            f"{', '.join(new.actions)}."
        )
    if not is_theirs:
        return new
    kind = new.kind if old.name == NO_ENV and old.has_screens else old.kind
    return replace(new, kind=kind, layout=old.layout, statistics=old.statistics)


def _sizes(info: EnvInfo) -> list[tuple[list[str | int], int]]:
    return [(part.path, math.prod(part.shape)) for part in info.layout.parts]


def _codes(info: EnvInfo) -> list[int]:
    return [part.size if part.kind == "one_hot" else 0 for part in info.layout.parts]


def with_env(source: Snapshot, named: Values) -> config.Train:
    """The settings of an agent that learned from logs, with the environment that is `named`."""
    if not named["env"]:
        raise UserError(
            f"{source.folder} learned from logged data alone, so it has no environment to play. "
            "Name one with env=."
        )
    own = {key: value for key, value in named.items() if key.startswith(sharing.ENVIRONMENT)}
    env = lookup.canonical_name(named["env"])
    return config.validate(config.Train, source.values | own | {"env": env})
