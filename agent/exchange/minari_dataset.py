"""Minari's local datasets as a source of rows."""

import inspect
import json
from collections.abc import Iterator
from itertools import chain
from pathlib import Path
from typing import Any

import gymnasium
import numpy as np

from agent.config.schema import NO_ENV
from agent.core import files, plugins
from agent.core.errors import UserError, describe, require_extra
from agent.envs import actions, lookup, masks, names
from agent.envs.atari import ROMS
from agent.envs.spec import EnvInfo, EnvSpec
from agent.exchange import observed
from agent.exchange.experience import Header, Source

PREFIX = "minari:"
OURS = "agent"  # our key in a dataset's metadata
VERSION = 2  # version 1 stored each action as its place among the agent's choices
_LEAST_JPEG_SIDE = 32
_RECORDING_WRAPPERS = ("RecordEpisodeStatistics", "DataCollector", "RecordVideo", "Monitor")
_PLAIN_ACTIONS = (
    gymnasium.spaces.Discrete | gymnasium.spaces.MultiDiscrete | gymnasium.spaces.MultiBinary
)
_NO_RULES = ("render_mode", "max_episode_steps")


def library() -> Any:
    require_extra("minari", "Minari", "minari")
    import minari

    return minari


def folder_of(text: str) -> Path:
    minari, name = library(), text.removeprefix(PREFIX)
    try:
        minari.dataset.minari_dataset.parse_dataset_id(name)
    except (ValueError, TypeError):
        name = "/"
    if files.leaves_its_folder(name):
        raise UserError(f"{text}: a Minari id looks like minari:cartpole/mine-v0.")
    return Path(minari.storage.get_dataset_path(name))


class Dataset:
    """A local Minari dataset, opened without running any code that it names."""

    def __init__(self, text: str) -> None:
        self.name = text
        try:
            stored = json.loads((folder_of(text) / "data/metadata.json").read_bytes())
            if not (stored.get("observation_space") and stored.get("action_space")):
                raise UserError(
                    f"{text} names no spaces, so Minari would run its code to find them."
                )
            self._dataset = dataset = library().load_dataset(text.removeprefix(PREFIX))
            ours = json.loads(dataset.storage.metadata.get(OURS, "null"))
        except FileNotFoundError:
            raise UserError(
                f"There is no local dataset {text}. `minari list local` shows them."
            ) from None
        except UserError:
            raise
        except ImportError as error:
            raise UserError(f"{text} is in a format that needs another package. {error}") from None
        except (ValueError, TypeError, KeyError, OSError, AssertionError) as error:
            raise UserError(f"{text} cannot be read. {describe(error)}") from None
        if ours and ours["version"] > VERSION:
            raise UserError(
                f"{text} has a newer format (version {ours['version']}). Upgrade agent."
            )
        self._is_jpeg = stored.get("jpeg_encoding", True)
        self._has_indices = bool(ours) and ours["version"] == 1
        space = dataset.observation_space
        self.header = ours and Header(
            ours["env"],
            ours["actions"],
            np.zeros(space.shape, space.dtype),
            ours["rules"],
            ours["view"],
        )
        if self.header:
            self.header.check(text)

    def spaces(self) -> observed.Spaces:
        dataset = self._dataset
        episode = next(iter(dataset.iterate_episodes()), None)
        if episode is None:
            raise UserError(f"{self.name} holds no transitions to learn from.")
        steps = range(min(len(episode), observed.SAMPLES) + 1)
        samples = [_entry(episode.observations, at) for at in steps]
        info = _entry(episode.infos or {}, 0)
        return observed.Spaces(dataset.observation_space, dataset.action_space, samples, info)


class DatasetSource(Dataset, Source):
    """The rows of a dataset, for a run whose header is `wanted`."""

    def __init__(self, text: str, wanted: Header, info: EnvInfo, spec: EnvSpec) -> None:
        super().__init__(text)
        self._wanted = wanted
        self._info = info
        self._spec = spec
        if self.header:
            wanted.require_same(self.header, text)
            return
        if info.name != NO_ENV:
            self._require_same_game()
        self._require_no_loss()

    def _require_same_game(self) -> None:
        theirs, ours = self._dataset.env_spec, self._spec
        differences: list[tuple[str, Any, Any]] = [("action set", *self._action_sets())]
        if theirs and ours.name in ROMS:
            differences.insert(0, ("game", lookup.canonical_name(theirs.id), ours.name))
            differences.append(("frame skip", theirs.kwargs.get("frameskip", 4), ours.skip))
            differences += [
                (key, theirs.kwargs.get(key), getattr(ours, key)) for key in ("mode", "difficulty")
            ]
        elif theirs:
            same = names.same_game(theirs.id, ours.name)
            differences.insert(0, ("game", ours.name if same else theirs.id, ours.name))
            usual = getattr(gymnasium.registry.get(theirs.id), "kwargs", {})
            there = usual | theirs.kwargs
            here = json.loads(json.dumps(usual | plugins.keywords(ours.kwargs), default=str))
            differences += [
                (f"env_kwargs.{key}", there.get(key), here.get(key))
                for key in there | here
                if key not in _NO_RULES
            ]
            differences.append(("frame skip", 1, ours.skip))
        differences += _wrapper_differences(theirs.additional_wrappers if theirs else (), ours)
        for what, found, wanted in differences:
            if found != wanted:
                raise UserError(
                    f"{self.name} has another {what}: {found}, where this run has {wanted}."
                )

    def _action_sets(self) -> tuple[Any, Any]:
        """The dataset's and the run's, in a form that compares."""
        space, ours = self._dataset.action_space, self._info.choices
        if ours.nesting or not isinstance(space, _PLAIN_ACTIONS):
            return space, ours.space()
        return [len(each) for each in actions.ranges_of(space)], ours.counts

    def _require_no_loss(self) -> None:
        """By default Minari stores whatever looks like a picture as JPEG, which changes pixels."""
        layout = self._info.layout
        for part in layout.parts if self._is_jpeg else ():
            space = self._dataset.observation_space
            for step in part.path:
                space = space[step]
            if _is_stored_as_jpeg(space) and (layout.view or part.kind != "screen"):
                cure = (
                    "Add game.view=resized, which takes JPEG, or write" if layout.view else "Write"
                )
                raise UserError(
                    f"{self.name} stores {part.name} as JPEG, and this run needs its exact "
                    f"values. {cure} the dataset again with Minari's jpeg_encoding=False."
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
                action = _entry(episode.actions, at - 1)
                action = action.item() if self._has_indices else choices.index(action)
                lost_life = (
                    self._spec.name in ROMS and self._spec.life_loss and lives[at] < lives[at - 1]
                )
                seen = seen._replace(
                    action=action,
                    reward=float(episode.rewards[at - 1]),
                    terminal=terminals[at] or lost_life,
                )
            yield seen


def _is_stored_as_jpeg(space: gymnasium.Space[Any]) -> bool:
    if not (isinstance(space, gymnasium.spaces.Box) and space.dtype == np.uint8):
        return False
    is_picture = len(space.shape) in (2, 3) and min(space.shape[:2]) >= _LEAST_JPEG_SIDE
    has_planes = space.shape[2:] in ((), (3,))
    return is_picture and has_planes and bool((space.low == 0).all() and (space.high == 255).all())


def _wrapper_differences(recorded: Any, ours: EnvSpec) -> list[tuple[str, Any, Any]]:
    """Their names, and then each keyword that both Gymnasium recorded and we know."""
    theirs = [each for each in recorded if each.name not in _RECORDING_WRAPPERS]
    wanted = [text.partition("(")[0].rpartition(":")[2] for text in ours.wrappers]
    differences = [("list of wrappers", [each.name for each in theirs], wanted)]
    for wrapper, text in zip(theirs, ours.wrappers, strict=False):
        kind, given = plugins.find_call("wrappers", text)
        parameters = inspect.signature(kind).parameters.values()
        keywords = {each.name: each.default for each in parameters} | given
        keywords = json.loads(json.dumps(keywords, default=str))
        differences += [
            (f"{key} in {wrapper.name}", value, keywords[key])
            for key, value in (wrapper.kwargs or {}).items()
            if key in keywords
        ]
    return differences


def _entry(steps: Any, at: int) -> Any:
    if isinstance(steps, dict):
        return {name: _entry(each, at) for name, each in steps.items()}
    return tuple(_entry(each, at) for each in steps) if isinstance(steps, tuple) else steps[at]
