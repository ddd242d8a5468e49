"""Whether an environment, as it is today, fits the weights that a snapshot holds."""

import math
from dataclasses import replace

from agent import config
from agent.checkpoint import build
from agent.checkpoint.snapshots import Snapshot
from agent.core.errors import UserError
from agent.envs import names
from agent.envs.spec import EnvInfo


def fitted(source: Snapshot, settings: config.Train) -> EnvInfo:
    """The environment, read as the weights know it if it is theirs. Another must look alike."""
    old, new = source.info, build.probe(settings)
    was, now = (build.blank_frame(settings, each).shape for each in (old, new))
    read = [
        [(p.path, math.prod(p.shape), p.size * (p.kind == "one_hot")) for p in each.layout.parts]
        for each in (old, new)
    ]
    alike = read[0] == read[1] or (
        was == now and [p[:2] for p in read[0]] == [p[:2] for p in read[1]]
    )
    is_theirs = names.same_game(old.name, new.name) and alike
    if old.actions != new.actions or not (is_theirs or was == now):
        raise UserError(
            f"{source.folder} is for {old.name}, with frames of {was} and the actions "
            f"{', '.join(old.actions)}. {new.name} has frames of {now} and the actions "
            f"{', '.join(new.actions)}."
        )
    return (
        replace(new, kind=old.kind, layout=old.layout, statistics=old.statistics)
        if is_theirs
        else new
    )
