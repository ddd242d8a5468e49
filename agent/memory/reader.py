"""From the slots of a memory's rows to stacks, transitions and runs of steps."""

from collections.abc import Iterator
from typing import Any

import numpy as np

from agent.memory import batch as batches
from agent.memory import packing, rows
from agent.memory.batch import Batch, Sequences
from agent.memory.fields import Fields
from agent.memory.frames import FrameStore, copy_frames, copy_stack_pairs
from agent.memory.returns import Returns


class Reader:
    """Reads a memory's ring and its frames. It takes no lock and checks no slot."""

    def __init__(self, ring: rows.Ring, store: FrameStore, fields: Fields, stack: int) -> None:
        self._ring = ring
        self._store = store
        self._fields = fields
        self._stack = stack

    def frames(self, slots: np.ndarray) -> np.ndarray:
        """As they are stored. A slot of -1 gives zeros."""
        blank = self._fields.stored_frame
        frames = np.empty((*slots.shape, *blank.shape), blank.dtype)
        copy_frames(*self._store.locate(slots), frames)
        return frames

    def stacks(self, slots: np.ndarray) -> Any:
        """Those that end at these slots."""
        traced = rows.trace_stacks(self._ring.flags, self._ring.envs, slots, self._stack)
        return self._fields.give_frames(self.frames(traced))

    def allocate(self, size: int, stack: int | None = None) -> Batch:
        blank = self._fields.stored_frame
        return batches.allocate(size, (stack or self._stack, *blank.shape), blank.dtype)

    def fill(self, batch: Batch, slots: np.ndarray, returns: Returns) -> Batch:
        """Write the transitions that start at `slots` into `batch`, all but their weights."""
        ring = self._ring
        traced, finals = rows.trace_transitions(
            ring.flags,
            ring.actions,
            ring.rewards,
            ring.next_id,
            slots,
            ring.envs,
            batch.obs.shape[1],
            returns.horizon,
            float(returns.gamma),
            returns.clip_rewards,
            returns.soft_clip,
            batch.id,
            batch.action,
            batch.reward,
            batch.discount,
        )
        copy_stack_pairs(*self._store.locate(traced), batch.obs, batch.next_obs)
        for at in finals.tolist():
            final = np.frombuffer(ring.finals[traced[1, at, -1]], batch.obs.dtype)
            batch.next_obs[at, -1] = final.reshape(batch.obs.shape[2:])
        return batch

    def unpacked(self, batch: Batch, slots: np.ndarray) -> Batch:
        """The batch in the user's own shapes and types."""
        if self._fields.are_plain:
            return batch
        ring = self._ring
        return self._fields.give_batch(batch, ring.packed[(slots + ring.envs) % ring.slots])

    def sequences(self, ids: np.ndarray, length: int, returns: Returns) -> Sequences:
        ring, steps = self._ring, np.arange(length)
        slots = (ids[:, None] + steps * ring.envs) % ring.slots
        counts = rows.steps_ahead(ring.flags, ring.next_id, ring.envs, ids, length)
        valid = steps < counts[:, None]
        found = self.fill(
            self.allocate(int(valid.sum())), slots[valid], returns._replace(horizon=1)
        )
        padded = Batch(*(np.zeros((valid.size, *each.shape[1:]), each.dtype) for each in found))
        for name in ("obs", "action", "reward", "discount"):
            getattr(padded, name)[valid.ravel()] = getattr(found, name)
        short = np.flatnonzero(counts < length)
        padded.obs[short * length + counts[short]] = found.next_obs[counts.cumsum()[short] - 1]
        flat = self.unpacked(padded, slots.ravel())
        fields = flat.obs, flat.action, flat.reward, flat.discount
        shaped = (leaf.reshape(*valid.shape, *leaf.shape[1:]) for _, leaf in packing.leaves(fields))
        obs, action, reward, discount = packing.mapped(fields, shaped)
        return Sequences(obs, action, reward, discount, valid)

    def steps(self, chunk: int) -> Iterator[dict[str, Any]]:
        ring, as_added = self._ring, Returns(gamma=1, horizon=1)
        for env in range(ring.envs):
            slots = ring.slots_of(env, range(ring.oldest, ring.time_step - 1))
            slots = slots[rows.follows(ring.flags[(slots + ring.envs) % ring.slots])]
            for start in range(0, len(slots), chunk):
                part = slots[start : start + chunk]
                batch = self.fill(self.allocate(len(part), stack=1), part, as_added)
                single = batch._replace(obs=batch.obs[:, 0], next_obs=batch.next_obs[:, 0])
                batch = self.unpacked(single, part)
                yield {
                    "obs": batch.obs,
                    "action": batch.action,
                    "reward": batch.reward,
                    "first": ring.flags[part] & rows.FIRST > 0,
                    "terminated": ring.flags[(part + ring.envs) % ring.slots] & rows.TERMINAL > 0,
                    "next_obs": batch.next_obs,
                    "extras": getattr(batch, "extras", {}),
                }
