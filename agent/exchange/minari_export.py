"""A run's memory as a local Minari dataset, which other libraries can read and play."""

import itertools
import json
import warnings
from collections.abc import Iterator
from dataclasses import replace
from typing import Any

import gymnasium
import numpy as np
from gymnasium.envs import registration
from gymnasium.vector.utils import concatenate, create_empty_array

from agent.core import files, plugins, privacy
from agent.core.errors import UserError
from agent.envs import consoles, names, packages
from agent.envs.atari import ROMS
from agent.envs.choices import Choices
from agent.envs.spec import EnvInfo, EnvSpec
from agent.exchange.experience import ALL_ROWS, Experience, MemorySource
from agent.exchange.minari_dataset import OURS, PREFIX, VERSION, folder_of, library

_ALL_ATARI_ACTIONS = 18


def export(experience: Experience, info: EnvInfo, spec: EnvSpec, text: str, overwrite: bool) -> int:
    """Write the dataset `minari:ID`. Returns its rows."""
    header, place = experience.header, folder_of(text)
    if place.exists() and not overwrite:
        raise UserError(f"{text} exists. Choose another name, or add overwrite=true.")
    if place.exists() and not (place / "data").is_dir():
        raise UserError(f"{text} is a folder of other things than a dataset. Choose another name.")
    blank, rows = header.blank, 0
    low, high = (-np.inf, np.inf) if header.is_vector else (0, 255)
    rules = privacy.shareable(header.rules)
    about = {"version": VERSION, "env": header.env, "actions": header.actions, "rules": rules}
    about["withheld"] = [key for key, value in rules.items() if privacy.is_withheld(value)]
    metadata = {OURS: json.dumps(about | {"view": header.view})}
    if recoverable := _gymnasium_spec(info, spec):
        metadata["env_spec"] = recoverable.to_json()
    with files.replacing_folder(place), warnings.catch_warnings(action="ignore"):
        dataset = library().create_dataset_from_buffers(
            text.removeprefix(PREFIX),
            [],
            observation_space=gymnasium.spaces.Box(low, high, blank.shape, blank.dtype.type),
            action_space=info.choices.space(),
            algorithm_name="DQN",
            jpeg_encoding=False,
        )
        dataset.storage.update_metadata(metadata)
        buffers, waiting = [], 0
        for episode in (each for each in _episodes(experience) if len(each) > 1):
            buffers.append(_buffer(episode, info.choices))
            rows, waiting = rows + len(episode), waiting + len(episode)
            if waiting >= header.chunk_rows:  # Minari opens its files anew at each call
                dataset.update_dataset_from_buffer(buffers)
                buffers, waiting = [], 0
        dataset.update_dataset_from_buffer(buffers)
    return rows


def _gymnasium_spec(info: EnvInfo, spec: EnvSpec) -> registration.EnvSpec | None:
    """How Gymnasium alone makes the environment. None if its code has no name to import."""
    if any(plugins.is_anonymous(text.partition("(")[0]) for text in (spec.name, *spec.wrappers)):
        return None
    shared = privacy.shareable({f"env_kwargs.{key}": value for key, value in spec.kwargs.items()})
    keywords = plugins.keywords({key.partition(".")[2]: value for key, value in shared.items()})
    wrappers = []
    for text in map(privacy.shareable_call, spec.wrappers):
        name, given = plugins.read_call("wrappers", text)
        wrappers.append(registration.WrapperSpec(name.rpartition(":")[2], name, given))
    return replace(_bare_spec(info, spec, keywords), additional_wrappers=tuple(wrappers))


def _bare_spec(info: EnvInfo, spec: EnvSpec, keywords: dict[str, Any]) -> registration.EnvSpec:
    module, _, env_id = spec.name.rpartition(":")
    if spec.name in ROMS:
        stock = gymnasium.spec(f"ALE/{spec.name}-v5")
        keywords = {"frameskip": spec.skip, "repeat_action_probability": spec.sticky}
        keywords |= {"mode": spec.mode, "difficulty": spec.difficulty}
        keywords["full_action_space"] = info.choices.counts == [_ALL_ATARI_ACTIONS]
        return replace(stock, kwargs=stock.kwargs | keywords)
    if consoles.is_console(spec.name):
        keywords |= {"game": spec.name, "render_mode": "rgb_array"}
        return registration.EnvSpec("Console-v0", "stable_retro:make", kwargs=keywords)
    if spec.name.endswith(names.FACTORY):
        factory = spec.name.removesuffix(names.FACTORY)
        return registration.EnvSpec(env_id.removesuffix(names.FACTORY), factory, kwargs=keywords)
    known = gymnasium.registry.get(env_id)
    if known and str(known.entry_point).startswith("gymnasium."):
        limit = keywords.pop("max_episode_steps", known.max_episode_steps)
        return replace(known, kwargs=known.kwargs | keywords, max_episode_steps=limit)
    # Only its own module knows its entry point, and an export imports no one's code.
    package = packages.package_of(spec.name)
    module = package.module if package else module
    keywords["id"] = f"{module}:{env_id}" if module else env_id
    return registration.EnvSpec(env_id, "gymnasium:make", kwargs=keywords, order_enforce=False)


def _episodes(experience: Experience) -> Iterator[np.ndarray]:
    pieces: list[np.ndarray] = []
    source = MemorySource("", experience)
    pools = (source.rows(validation, ALL_ROWS) for validation in experience.exported_pools)
    for chunk in itertools.chain.from_iterable(pools):
        for piece in np.split(chunk, np.flatnonzero(chunk["first"])):
            if pieces and piece["first"][:1].any():
                yield np.concatenate(pieces)
                pieces = []
            if len(piece):
                pieces.append(piece)
    if pieces:
        yield np.concatenate(pieces)


def _buffer(rows: np.ndarray, choices: Choices) -> Any:
    """A lost life ends a return within an episode. Minari has no field for that but `infos`."""
    last = np.arange(1, len(rows)) == len(rows) - 1
    space = choices.space()
    actions = [choices.value(action) for action in rows["action"][1:]]
    batched: Any = create_empty_array(space, len(actions))  # an array for each part of the action
    return library().data_collector.EpisodeBuffer(
        observations=np.ascontiguousarray(rows["frame"]),
        actions=concatenate(space, actions, batched),
        rewards=rows["reward"][1:].astype(float),
        terminations=last & rows["terminal"][1:],
        truncations=last & ~rows["terminal"][1:],
        infos={name: rows[name].copy() for name in ("terminal", "score", "lives")},
    )
