"""A memory from the user's own loop, as a saved folder or as a table of `write_table`."""

from collections.abc import Iterator
from pathlib import Path
from typing import Any

import numpy as np

from agent.core.errors import UserError
from agent.envs import masks
from agent.envs.spec import EnvInfo, EnvSpec
from agent.exchange import observed
from agent.exchange.experience import Header
from agent.memory import Replay, packing, tables

_CHUNK = 256


def _observation_blanks(spec: EnvSpec) -> Any:
    """A tree of zeros like the environment's observation."""
    assert spec.layout is not None
    tree: dict[Any, Any] = {}
    for part in spec.layout.parts:
        *parents, last = ["", *part.path]
        branch = tree
        for step in parents:
            branch = branch.setdefault(step, {})
        branch[last] = np.zeros(part.shape, np.uint8 if part.range == [0, 255] else float)
    return tree[""]


class OwnMemorySource:
    """It says nothing of its game, so only its shapes and its actions can be checked."""

    def __init__(self, path: Path, wanted: Header, info: EnvInfo, spec: EnvSpec) -> None:
        self.name, self.gaps, self.left_out = str(path), 0, 0
        self._path, self._wanted, self._spec, self._info = path, wanted, spec, info

    def rows(self, validation: bool, wanted: int) -> Iterator[np.ndarray]:
        if validation:
            return iter(())
        if self._path.is_dir():
            memory = Replay.load(self._path)
            shape = getattr(memory.frame_blanks, "shape", None)
            are_frames = shape == self._wanted.blank.shape and not self._wanted.is_vector
            return observed.rows(
                self.name,
                self._steps(memory.steps(_CHUNK)),
                self._wanted,
                None if are_frames else self._spec,
            )
        like = Replay(1, *packing.described(_observation_blanks(self._spec)), stack=1)
        return observed.rows(
            self.name, self._steps(tables.steps(self._path, like)), self._wanted, self._spec
        )

    def _steps(self, chunks: Iterator[dict[str, Any]]) -> Iterator[observed.Seen]:
        last, score = None, 0.0
        for chunk in chunks:
            if not isinstance(chunk["action"], np.ndarray) or chunk["action"].ndim > 1:
                raise UserError(f"{self.name} has actions that are no whole numbers.")
            for at in range(len(chunk["reward"])):
                step = packing.mapped(chunk, (leaf[at] for _, leaf in packing.leaves(chunk)))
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

    def close(self) -> None:
        """Its file is open only while the rows are read."""
