"""Minari's local datasets, out of a memory and into one."""

import json
import warnings
from collections.abc import Iterator
from itertools import chain
from pathlib import Path
from typing import Any

import gymnasium
import numpy as np

from agent.core import files, plugins
from agent.core.errors import UserError, describe
from agent.envs import catalog, masks, names
from agent.envs.atari import ROMS
from agent.envs.spec import EnvInfo, EnvSpec
from agent.exchange import observed
from agent.exchange.experience import Experience, Header, MemorySource

PREFIX = "minari:"
_OURS, VERSION = "agent", 1  # our key in a dataset's metadata
_ONLOOKERS = ("RecordEpisodeStatistics", "DataCollector", "RecordVideo", "Monitor")
_NO_RULES = ("render_mode", "max_episode_steps")


def _library() -> Any:
    try:
        import minari
    except ModuleNotFoundError:
        raise UserError(
            'Minari needs an extra: pip install ".[minari]", or scripts/setup minari'
        ) from None
    return minari


def _place(text: str) -> Path:
    minari, name = _library(), text.removeprefix(PREFIX)
    try:
        minari.dataset.minari_dataset.parse_dataset_id(name)
    except (ValueError, TypeError):
        name = "/"
    if files.leaves_its_folder(name):
        raise UserError(f"{text}: a Minari id looks like minari:cartpole/mine-v0.")
    return Path(minari.storage.get_dataset_path(name))


def _episodes(experience: Experience) -> Iterator[np.ndarray]:
    pieces: list[np.ndarray] = []
    for chunk in MemorySource("", experience).rows(False, 2**62):
        for piece in np.split(chunk, np.flatnonzero(chunk["first"])):
            if pieces and piece["first"][:1].any():
                yield np.concatenate(pieces)
                pieces = []
            pieces += [piece] * bool(len(piece))
    yield from [np.concatenate(pieces)] if pieces else []


def _buffer(rows: np.ndarray) -> Any:
    """A lost life ends a return within an episode. Minari has no field for that but `infos`."""
    last = np.arange(1, len(rows)) == len(rows) - 1
    return _library().data_collector.EpisodeBuffer(
        observations=np.ascontiguousarray(rows["frame"]),
        actions=rows["action"][1:].astype(np.int64),
        rewards=rows["reward"][1:].astype(float),
        terminations=last & rows["terminal"][1:],
        truncations=last & ~rows["terminal"][1:],
        infos={name: rows[name].copy() for name in ("terminal", "score", "lives")},
    )


def export(experience: Experience, text: str, overwrite: bool) -> int:
    minari, name, header = _library(), text.removeprefix(PREFIX), experience.header
    place = _place(text)
    if place.exists() and not overwrite:
        raise UserError(f"{text} exists. Choose another name, or add overwrite=true.")
    blank, rows = header.blank, 0
    low, high = (-np.inf, np.inf) if header.is_vector else (0, 255)
    about = {
        "version": VERSION,
        "env": header.env,
        "actions": header.actions,
        "rules": header.rules,
        "view": header.view,
    }
    with files.replacing_folder(place), warnings.catch_warnings(action="ignore"):
        dataset = minari.create_dataset_from_buffers(
            name,
            [],
            observation_space=gymnasium.spaces.Box(low, high, blank.shape, blank.dtype.type),
            action_space=gymnasium.spaces.Discrete(len(header.actions)),
            algorithm_name="DQN",
            jpeg_encoding=False,
        )
        dataset.storage.update_metadata({_OURS: json.dumps(about)})
        for episode in (each for each in _episodes(experience) if len(each) > 1):
            dataset.update_dataset_from_buffer([_buffer(episode)])
            rows += len(episode)
    return rows


class Dataset:
    def __init__(self, text: str) -> None:
        self.name, self.gaps, self.left_out = text, 0, 0
        try:
            stored = json.loads((_place(text) / "data/metadata.json").read_bytes())
            if not (stored.get("observation_space") and stored.get("action_space")):
                raise UserError(
                    f"{text} names no spaces, so Minari would run its code to find them."
                )
            self._dataset = dataset = _library().load_dataset(text.removeprefix(PREFIX))
            ours = json.loads(dataset.storage.metadata.get(_OURS, "null"))
        except FileNotFoundError:
            raise UserError(
                f"There is no local dataset {text}. `minari list local` shows them."
            ) from None
        except UserError:
            raise
        except (ValueError, TypeError, KeyError, OSError) as error:
            raise UserError(f"{text} cannot be read. {describe(error)}") from None
        if ours and ours["version"] > VERSION:
            raise UserError(
                f"{text} has a newer format (version {ours['version']}). Upgrade agent."
            )
        space = dataset.observation_space
        self.header = ours and Header(
            ours["env"],
            ours["actions"],
            np.zeros(space.shape, space.dtype),
            ours["rules"],
            ours["view"],
        )

    def close(self) -> None:
        """Minari opens its file for each episode."""


class DatasetSource(Dataset):
    def __init__(self, text: str, wanted: Header, info: EnvInfo, spec: EnvSpec) -> None:
        super().__init__(text)
        self._wanted, self._info, self._spec = wanted, info, spec
        if self.header:
            wanted.require_same(self.header, text)
        else:
            self._require_same_game()

    def _require_same_game(self) -> None:
        theirs, ours, space = self._dataset.env_spec, self._spec, self._dataset.action_space
        counts = np.ravel(getattr(space, "nvec", getattr(space, "n", 0))).tolist()
        if isinstance(space, gymnasium.spaces.MultiBinary):
            counts = [2] * int(np.prod(space.shape))
        differences: list[tuple[str, Any, Any]] = [
            ("action set", counts, self._info.choices.counts)
        ]
        if theirs and ours.name in ROMS:
            differences.insert(0, ("game", catalog.canonical_name(theirs.id), ours.name))
            differences.append(("frame skip", theirs.kwargs.get("frameskip", 4), ours.skip))
            differences += [
                (key, theirs.kwargs.get(key), getattr(ours, key)) for key in ("mode", "difficulty")
            ]
        elif theirs:
            same = names.same_game(theirs.id, ours.name)
            differences.insert(0, ("game", ours.name if same else theirs.id, ours.name))
            usual = getattr(gymnasium.registry.get(theirs.id), "kwargs", {})
            there, here = (
                usual | theirs.kwargs,
                json.loads(json.dumps(usual | plugins.keywords(ours.kwargs), default=str)),
            )
            differences += [
                (f"env_kwargs.{key}", there.get(key), here.get(key))
                for key in there | here
                if key not in _NO_RULES
            ]
            differences.append(("frame skip", 1, ours.skip))
        wrapped = (
            [each.name for each in theirs.additional_wrappers if each.name not in _ONLOOKERS]
            if theirs
            else []
        )
        wanted_wrappers = [text.partition("(")[0].rpartition(":")[2] for text in ours.wrappers]
        differences.append(("list of wrappers", wrapped, wanted_wrappers))
        for what, found, wanted in differences:
            if found != wanted:
                raise UserError(
                    f"{self.name} has another {what}: {found}, where this run has {wanted}."
                )

    def rows(self, validation: bool, wanted: int) -> Iterator[np.ndarray]:
        episodes = () if validation else self._dataset.iterate_episodes()
        steps = chain.from_iterable(map(self._steps, episodes))
        return observed.rows(self.name, steps, self._wanted, None if self.header else self._spec)

    def _steps(self, episode: Any) -> Iterator[observed.Seen]:
        layout, choices, infos = self._info.layout, self._info.choices, episode.infos or {}
        scores = infos["score"] if self.header else np.cumsum([0, *episode.rewards])
        terminals = infos["terminal"] if self.header else [False, *episode.terminations]
        lives = infos.get("lives", np.zeros(len(scores)))
        for at in range(len(scores)):
            observation, mask = _entry(episode.observations, at), None
            if layout.mask and not self.header:
                mask = masks.allowed(
                    choices, masks.read(layout.mask_source, observation, _entry(infos, at))
                )
            seen = observed.Seen(observation, not at, score=scores[at], lives=lives[at], mask=mask)
            if at:
                action = episode.actions[at - 1].tolist()
                action = action if self.header else choices.values.index(action)
                lost_life = (
                    self._spec.name in ROMS and self._spec.life_loss and lives[at] < lives[at - 1]
                )
                seen = seen._replace(
                    action=action,
                    reward=float(episode.rewards[at - 1]),
                    terminal=terminals[at] or lost_life,
                )
            yield seen


def _entry(steps: Any, at: int) -> Any:
    if isinstance(steps, dict):
        return {name: _entry(each, at) for name, each in steps.items()}
    return tuple(_entry(each, at) for each in steps) if isinstance(steps, tuple) else steps[at]
