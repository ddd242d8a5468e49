"""A memory from the user's own loop, as a saved folder or as a table of `write_table`."""

from collections.abc import Iterable, Iterator, Sequence
from pathlib import Path
from typing import Any

import numpy as np

from agent.core.errors import UserError
from agent.envs import masks
from agent.envs.spec import EnvInfo, EnvSpec
from agent.exchange import observed
from agent.exchange.experience import Header, Source
from agent.memory import Replay, packing, tables

_CHUNK = 256


def _observation_blanks(spec: EnvSpec) -> Any:
    """A tree of zeros like the environment's observation."""
    assert spec.layout is not None
    return _tree(
        (part.path, np.zeros(part.shape, np.uint8 if part.range == [0, 255] else float))
        for part in spec.layout.parts
    )


def _tree(leaves: Iterable[tuple[Sequence[str | int], np.ndarray]]) -> Any:
    tree: dict[Any, Any] = {}
    for path, leaf in leaves:
        *parents, last = ["", *path]
        branch = tree
        for step in parents:
            branch = branch.setdefault(step, {})
        branch[last] = leaf
    return tree[""]


def _table_steps(path: Path, blanks: Any) -> Iterator[dict[str, Any]]:
    return tables.steps(path, Replay(1, *packing.described(blanks), stack=1))


def _each_step(name: str, chunks: Iterable[dict[str, Any]]) -> Iterator[dict[str, Any]]:
    for chunk in chunks:
        if not isinstance(chunk["action"], np.ndarray) or chunk["action"].ndim > 1:
            raise UserError(f"{name} has actions that are no whole numbers.")
        for at in range(len(chunk["reward"])):
            yield packing.mapped(chunk, (leaf[at] for _, leaf in packing.leaves(chunk)))


def spaces(path: Path) -> observed.Spaces:
    """Observations like those stored, and the actions up to the largest that was taken."""
    samples: list[Any] = []
    largest = 0
    with observed.reading(str(path)):
        if path.is_dir():
            chunks = Replay.load(path).steps(_CHUNK)
        else:
            chunks = _table_steps(path, _tree(tables.observation_leaves(path)))
        for step in _each_step(str(path), chunks):
            largest = max(largest, int(step["action"]))
            if len(samples) < observed.SAMPLES:
                samples.append(step["obs"])
    return observed.spaces_like(str(path), samples, largest)


class OwnMemorySource(Source):
    """It says nothing of its game, so only its shapes and its actions can be checked."""

    def __init__(self, path: Path, wanted: Header, info: EnvInfo, spec: EnvSpec) -> None:
        self.name = str(path)
        self._path = path
        self._wanted = wanted
        self._spec = spec
        self._info = info

    def rows(self, validation: bool, wanted: int) -> Iterator[np.ndarray]:
        if validation:
            return iter(())
        if self._path.is_dir():
            memory = Replay.load(self._path)
            shape = getattr(memory.fields.frame, "shape", None)
            are_frames = shape == self._wanted.blank.shape and not self._wanted.is_vector
            return observed.rows(
                self.name,
                self._steps(memory.steps(_CHUNK)),
                self._wanted,
                None if are_frames else self._spec,
            )
        chunks = _table_steps(self._path, _observation_blanks(self._spec))
        return observed.rows(self.name, self._steps(chunks), self._wanted, self._spec)

    def _steps(self, chunks: Iterator[dict[str, Any]]) -> Iterator[observed.Seen]:
        last, score = None, 0.0
        for step in _each_step(self.name, chunks):
            before, after = (
                [leaf.tobytes() for _, leaf in packing.leaves(step[side])]
                for side in ("obs", "next_obs")
            )
            if step["first"] or before != last:
                score = 0.0
                yield observed.Seen(step["obs"], True, mask=self._mask(step["obs"]))
            reward, last = float(step["reward"]), after
            score += reward
            yield observed.Seen(
                step["next_obs"],
                False,
                step["action"].item(),
                reward,
                step["terminated"],
                score,
                mask=self._mask(step["next_obs"]),
            )

    def _mask(self, observation: Any) -> np.ndarray | None:
        """Only one that is part of the observation was stored."""
        layout = self._info.layout
        found = masks.read(layout.mask_source, observation, None) if layout.mask else None
        return masks.allowed(self._info.choices, found)
