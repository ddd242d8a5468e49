"""The shapes and types of what a memory holds, and the form in which it stores them."""

from collections.abc import Mapping
from typing import Any

import numpy as np

from agent.core.state import State
from agent.memory import checks, packing
from agent.memory.batch import Batch, BatchWithExtras
from agent.memory.packing import Packing


class Fields:
    """Plain frames and whole-number actions are stored as they are, and all else as packed bytes.

    `frame`, `action` and each of `extras` are zeros like what the user adds. A frame or an action
    may be a dict or tuple of arrays. `stored_frame` is one array.
    """

    def __init__(
        self,
        frame_shape: Any,
        dtype: Any,
        action_shape: Any,
        action_dtype: Any,
        extras: Mapping[str, tuple[Any, Any]],
    ) -> None:
        self.frame = packing.blanks(frame_shape, dtype)
        self._frames = Packing(self.frame) if packing.is_nested(frame_shape) else None
        self.stored_frame: np.ndarray = (
            checks.blank_frame((self._frames.size,), np.uint8) if self._frames else self.frame
        )
        self.has_plain_actions = action_dtype is None and not action_shape
        if action_dtype is None:
            action_dtype = np.int64 if self.has_plain_actions else np.float32
        self.action = packing.blanks(action_shape, action_dtype)
        self.extras = checks.extras(extras)
        packed_action = {} if self.has_plain_actions else {"action": self.action}
        self._steps = Packing({"extras": self.extras} | packed_action)
        self.step_bytes = self._steps.size
        self.are_plain = not (self._frames or self.step_bytes)

    def store_frames(self, frames: Any, envs: int) -> np.ndarray:
        if self._frames:
            return self._frames.pack("frame", frames, envs)
        return checks.frames(frames, envs, self.stored_frame)

    def store_step(
        self, action: Any, extras: Mapping[str, Any] | None, envs: int
    ) -> tuple[np.ndarray, np.ndarray | None]:
        """The whole-number actions, and the bytes of any others and of the extra fields."""
        if unknown := set(extras or ()) - set(self.extras):
            raise ValueError(f"this memory has no extra field {min(unknown)}")
        packed = None
        if self.step_bytes:
            packed = self._steps.pack("", {"action": action, "extras": extras}, envs)
        if self.has_plain_actions:
            return checks.integers("action", action), packed
        return np.zeros(envs, np.int64), packed

    def give_frames(self, stored: np.ndarray) -> Any:
        return self._frames.unpack(stored) if self._frames else stored

    def give_batch(self, stored: Batch, packed: np.ndarray) -> Batch:
        step = self._steps.unpack(packed)
        batch = BatchWithExtras(
            *stored._replace(
                obs=self.give_frames(stored.obs),
                action=step.get("action", stored.action),
                next_obs=self.give_frames(stored.next_obs),
            )
        )
        batch.extras = step["extras"]
        return batch

    def arguments(self) -> State:
        """Those of `Replay` that give these fields, as JSON holds them."""
        found = dict(zip(("frame_shape", "dtype"), packing.described(self.frame), strict=True))
        if not self.has_plain_actions:
            found["action_shape"], found["action_dtype"] = packing.described(self.action)
        return found | {"extras": {name: packing.described(e) for name, e in self.extras.items()}}
