"""An environment's own observation -> the frame that the memory stores.

A layout is plain data, so that a saved agent reads observations without importing its
environment. Without screens, a frame is a float32 vector: the parts in order, then the action
mask. With screens it is one grey picture: their planes one below the other, then rows that hold
the bytes of that vector.
"""

import math
from dataclasses import dataclass, field, replace
from functools import cached_property
from typing import Any, Literal

import cv2
import numpy as np

from agent.core.state import State
from agent.envs.view.data import View

LUMA = np.array([0.2989, 0.5870, 0.1140])  # ALE's, so that a colour screen gives ALE's grey


def shrink(grey: np.ndarray, height: int, width: int) -> np.ndarray:
    return cv2.resize(grey, (width, height), interpolation=cv2.INTER_AREA)


def _counted(count: int, noun: str) -> str:
    return f"{count} {noun}s" if count > 1 else f"{count} {noun}"


@dataclass(frozen=True)
class Part:
    """One array of an observation, and how it is read."""

    kind: Literal["screen", "board", "numbers", "one_hot"]
    shape: list[int]
    path: list[str | int] = field(default_factory=list)  # through a Dict or Tuple
    axis: int = 0  # screens and boards: of the height. The width follows, and the rest are planes
    range: list[float] = field(default_factory=list)  # screens: black, white. Boards: the codes
    grey: bool = False
    strides: list[int] = field(default_factory=lambda: [1, 1])  # boards: of the convolution
    clips: bool = False  # whether values far out of the usual range count as its edge
    counts: list[int] = field(default_factory=list)  # one-hot: how many values each entry has
    starts: list[int] = field(default_factory=list)  # its least value
    offsets: list[int] = field(default_factory=list)  # and that value's place in the vector

    @property
    def name(self) -> str:
        return ".".join(map(str, self.path)) or "the observation"

    @property
    def sides(self) -> list[int]:
        return self.shape[self.axis : self.axis + 2]

    @property
    def planes(self) -> int:
        return 1 if self.grey else math.prod(self.shape) // math.prod(self.sides)

    @property
    def size(self) -> int:
        """Its entries in the vector."""
        if self.kind == "one_hot":
            return self.offsets[-1] + self.counts[-1]
        return 0 if self.kind == "screen" else math.prod(self.shape)

    def summary(self) -> str:
        sides = "x".join(map(str, self.sides))
        planes = "grey" if self.grey else _counted(self.planes, "plane")
        if self.kind == "screen":
            text = f"a {sides} screen ({planes}, from {self.range[0]:g} to {self.range[1]:g})"
        elif self.kind == "board":
            text = f"a {sides} board ({planes}{' of codes' if self.range else ''})"
        elif self.kind == "one_hot":
            text = f"{' and '.join(f'one of {count}' for count in self.counts)}"
        else:
            text = _counted(self.size, "number")
        return f"{self.name} as {text}" if self.path else text

    def pick(self, observation: Any) -> np.ndarray:
        for step in self.path:
            observation = observation[step]
        array = np.asarray(observation)
        flat = self.kind in ("numbers", "one_hot")
        if array.size != math.prod(self.shape) if flat else list(array.shape) != self.shape:
            raise ValueError(f"{self.name} has shape {array.shape}, not {tuple(self.shape)}")
        if array.dtype.kind == "f" and not np.abs(array).max() <= np.finfo(np.float32).max:
            raise ValueError(f"{self.name} holds NaN, or a value that is not finite in 32 bits")
        return array

    def as_planes(self, image: np.ndarray, height: int, width: int) -> np.ndarray:
        image = np.moveaxis(image, (self.axis, self.axis + 1), (0, 1)).reshape(*self.sides, -1)
        if self.grey and image.shape[2] > 1:
            image = (image[..., :3] @ LUMA)[..., None]
        low, high = self.range
        if image.dtype != np.uint8 or (low, high) != (0, 255):
            levels = np.rint((image - float(low)) * (255 / (high - low)))
            if not self.clips and (levels.min() < 0 or levels.max() > 255):
                raise ValueError(
                    f"{self.name} has pixels from {image.min():g} to {image.max():g}, outside "
                    f"{low:g} to {high:g}. Declare its true bounds, or set observation.kind=board"
                )
            image = levels.clip(0, 255).astype(np.uint8)
        return np.concatenate([shrink(plane, height, width) for plane in image.transpose(2, 0, 1)])

    def as_vector(self, array: np.ndarray) -> np.ndarray:
        if self.kind != "one_hot":
            return array.astype(np.float32).ravel()
        vector, values = np.zeros(self.size, np.float32), array.ravel().tolist()
        for value, start, count, offset in zip(
            values, self.starts, self.counts, self.offsets, strict=True
        ):
            if value not in range(start, start + count):
                raise ValueError(
                    f"{self.name} is {value}, out of its range of {start} to {start + count - 1}"
                )
            vector[offset + int(value) - start] = 1
        return vector


@dataclass(frozen=True)
class Layout:
    """All the parts of an observation, and any action mask or view that goes with them."""

    parts: list[Part]
    mask: int = 0  # the number of actions, if the environment says which are allowed
    left_out: list[str] = field(default_factory=list)
    mask_source: str = "info.action_mask"
    view: View | None = None  # for one colour screen, in place of resizing it

    @classmethod
    def from_state(cls, state: State) -> "Layout":
        view = state["view"] and View.from_state(state["view"])
        return replace(cls(**state), parts=[Part(**part) for part in state["parts"]], view=view)

    @cached_property
    def screens(self) -> list[Part]:
        return [part for part in self.parts if part.kind == "screen"]

    @cached_property
    def planes(self) -> int:
        return sum(part.planes for part in self.screens)

    @cached_property
    def size(self) -> int:
        return sum(part.size for part in self.parts) + self.mask

    @property
    def kind(self) -> Literal["image", "board", "vector"]:
        if self.screens:
            return "image"
        return "board" if any(part.kind == "board" for part in self.parts) else "vector"

    @property
    def is_one_screen(self) -> bool:
        return len(self.screens) == 1 and not self.size

    def summary(self, height: int, width: int) -> str:
        if self.view:
            return f"The agent sees {self.view.summary()}."
        seen = [part.summary() for part in self.parts]
        if self.mask:
            seen.append("an action mask")
        left_out = f"Left out: {', '.join(self.left_out) or 'nothing'}."
        resized = f" Screens are resized to {height}x{width}." if self.screens else ""
        return f"The agent sees {', '.join(seen)}.{resized} {left_out}"

    def blank_frame(self, height: int, width: int) -> np.ndarray:
        if not self.screens:
            return np.zeros(self.size, np.float32)
        return np.zeros((self.planes * height + math.ceil(4 * self.size / width), width), np.uint8)

    def to_frame(
        self, observation: Any, height: int, width: int, mask: np.ndarray | None = None
    ) -> np.ndarray:
        vectors = [p.as_vector(p.pick(observation)) for p in self.parts if p.kind != "screen"]
        if self.mask:
            vectors.append(self._allowed(mask))
        vector = np.concatenate(vectors) if vectors else np.zeros(0, np.float32)
        if not self.screens:
            return vector
        frame, rows = self.blank_frame(height, width), self.planes * height
        planes = [part.as_planes(part.pick(observation), height, width) for part in self.screens]
        frame[:rows] = np.concatenate(planes)
        frame[rows:].reshape(-1)[: vector.nbytes] = vector.view(np.uint8)
        return frame

    def _allowed(self, mask: np.ndarray | None) -> np.ndarray:
        allowed = np.ones(self.mask, bool) if mask is None else np.ravel(mask).astype(bool)
        if not allowed.any():  # as on many a last step
            allowed[:] = True
        return allowed.astype(np.float32)


class Framer:
    """Makes the frames of one environment's observations, one episode after another."""

    def __init__(self, layout: Layout, height: int, width: int) -> None:
        self._layout = layout
        self._size = (height, width)
        self._preprocessor = None
        if layout.view:
            from agent.envs.view.preprocessor import Preprocessor  # numba is slow to import

            self._preprocessor = Preprocessor(layout.view)

    def frame(self, observation: Any, mask: np.ndarray | None, first: bool) -> np.ndarray:
        if self._preprocessor is None:
            return self._layout.to_frame(observation, *self._size, mask)
        if first:
            self._preprocessor.reset()
        return self._preprocessor.frame_of_rgb(self._layout.parts[0].pick(observation))
