"""What logged data tells of its environment, for a run that has none. No code of it is run."""

from contextlib import closing
from dataclasses import replace
from pathlib import Path
from typing import NamedTuple

import numpy as np

from agent import config
from agent.checkpoint import snapshots, sources
from agent.config.keys import Values
from agent.config.schema import NO_ENV
from agent.core.errors import UserError
from agent.envs import actions, catalog, masks, spaces
from agent.envs.atari import ROMS
from agent.envs.choices import Choices
from agent.envs.layout import Layout, Part
from agent.envs.spec import EnvInfo, EnvSpec
from agent.envs.view.data import View
from agent.exchange import csv_file, database, minari_dataset, observed, own_memory
from agent.exchange.experience import Header


class Described(NamedTuple):
    """An environment as its logged data shows it."""

    info: EnvInfo
    keys: Values  # under which the data was played, as far as it says


def describe(origin: sources.Origin, settings: config.Train) -> Described:
    """The environment that `memory.load` came from."""
    text = origin.address
    match origin.kind:
        case "run":
            return _from_snapshot(snapshots.find(text, "memory.load", whole=True))
        case "own memory":
            return _from_spaces(text, own_memory.spaces(Path(text)), settings)
        case "csv":
            return _from_spaces(text, csv_file.spaces(Path(text)), settings)
        case "minari" if not origin.header:
            return _from_spaces(text, minari_dataset.Dataset(text).spaces(), settings)
    if origin.header:
        return _from_header(text, origin.header)
    with closing(database.Database(Path(text))) as recording:
        return _from_header(text, recording.header)


def _from_snapshot(snapshot: snapshots.Snapshot) -> Described:
    played = ("game.", "actions", "sticky")
    keys = {key: value for key, value in snapshot.values.items() if key.startswith(played)}
    return Described(replace(snapshot.info, name=NO_ENV, screen_rate=0), keys)


def _from_spaces(name: str, found: observed.Spaces, settings: config.Train) -> Described:
    names, choices = actions.choose(found.action, settings.actions)
    if len(names) > actions.MOST_ACTIONS:
        raise UserError(f"{name} has {len(names):,} actions. The limit is {actions.MOST_ACTIONS}.")
    mask_source = masks.find(None, choices, found.samples[0], found.info)
    wanted = spaces.ObservationKeys(**settings.observation.model_dump())
    layout = spaces.describe(
        found.observation, wanted, lambda: found.samples, len(names), mask_source
    )
    # Only play can find the player, so there is no centred view.
    return Described(EnvInfo(NO_ENV, layout.kind, names, layout, choices), {"game.view": "resized"})


def _from_header(name: str, header: Header) -> Described:
    """Our own files hold frames, which only some observations can be made into."""
    count = len(header.actions)
    choices = Choices(list(range(count)), "", [count], [0])
    played = ("game.", "sticky")
    keys = {key: value for key, value in header.rules.items() if key.startswith(played)}
    if header.is_vector:
        layout = Layout([Part("numbers", list(np.shape(header.blank)))])
    elif header.view:
        view = View.from_state(header.view)
        layout = Layout([Part("screen", [*view.screen, 3], range=[0, 255])], view=view)
    elif header.env in ROMS:
        layout, keys = catalog.probe(EnvSpec(header.env)).layout, keys | {"game.view": "resized"}
    else:
        raise UserError(
            f"{name} holds resized pictures, and does not say what they were made from. "
            f"Add env={header.env}, or name the run that it came from."
        )
    info = EnvInfo(NO_ENV, layout.kind, header.actions, layout, choices)
    return Described(replace(info, kind="atari") if header.env in ROMS else info, keys)
