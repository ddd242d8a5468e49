"""`Replay`: rows go in, stacked n-step transitions come out."""

import copy
import dataclasses
import io
import math
import os
import threading
from collections.abc import Iterator, Mapping
from typing import IO, Any, Self

import numpy as np
from numpy.typing import ArrayLike

from agent.core.state import State
from agent.memory import batch as batches
from agent.memory import checks, rows, storage
from agent.memory.batch import Batch, Column, Sequences
from agent.memory.fields import Fields
from agent.memory.frames import STORES, FrameStore
from agent.memory.rank import Rank
from agent.memory.reader import Reader
from agent.memory.returns import Returns
from agent.memory.samplers import Proportional, Uniform

_SAMPLERS: dict[str, type[Uniform | Proportional | Rank]] = {
    kind.__name__: kind for kind in (Uniform, Proportional, Rank)
}


class Replay:
    """A replay memory that stores each frame once, and gives stacked n-step transitions.

    It is a ring of rows, one for each environment and `add`. docs/memory.md has the row model.

    Args:
        capacity: The rows that it holds, over all environments.
        frame_shape: The shape of one observation, or a dict or tuple of shapes.
        dtype: The type of an observation, or a dict or tuple of types.
        envs: The environments that add their steps side by side.
        stack: The frames in each sampled observation.
        n_step: The most rewards that are summed in one transition.
        gamma: The discount of that sum.
        frames: How frames are stored, "raw" or "compressed".
        clip_rewards: Whether each sampled reward is clipped to ±1.
        seed: Decides the draws.
        sampler: `Uniform()`, `Proportional()` or `Rank()`.
        notes: How many numbers of your own are kept beside each row.
        action_shape: The shape of an action, or a dict or tuple of shapes.
        action_dtype: Its type. By default it is a whole number, or float32 if it has a shape.
        extras: Fields of your own that batches give back, each as (shape, dtype).
    """

    def __init__(
        self,
        capacity: int,
        frame_shape: Any,
        dtype: Any = np.uint8,
        envs: int = 1,
        stack: int = 4,
        n_step: int = 1,
        gamma: float = 0.99,
        frames: str = "raw",
        clip_rewards: bool = False,
        seed: int = 0,
        sampler: Uniform | Proportional | Rank = Proportional(),
        notes: int = 0,
        *,
        action_shape: Any = (),
        action_dtype: Any = None,
        extras: Mapping[str, tuple[Any, Any]] | None = None,
    ) -> None:
        self.capacity = checks.count("capacity", capacity)
        self.envs = checks.count("envs", envs)
        self.stack = checks.count("stack", stack)
        self.n_step = checks.count("n_step", n_step)
        self.returns = Returns(checks.number("gamma", gamma, 1), self.n_step, bool(clip_rewards))
        self.fields = Fields(frame_shape, dtype, action_shape, action_dtype, extras or {})
        self.frame_shape = self.fields.stored_frame.shape
        self.dtype = self.fields.stored_frame.dtype
        if frames not in STORES:
            raise ValueError(f'frames must be "raw" or "compressed", not {frames!r}')
        if not isinstance(sampler, Uniform | Proportional | Rank):
            raise ValueError(f"sampler must be Uniform(), Proportional() or Rank(): {sampler!r}")
        self.frames = frames
        self.sampler = sampler
        self._random = np.random.default_rng(checks.count("seed", seed, 0))
        self.rows = max(math.ceil(self.capacity / self.envs), self.stack + self.n_step)
        self._ring = rows.Ring(
            self.rows, self.envs, checks.count("notes", notes, 0), self.fields.step_bytes
        )
        self._store: FrameStore = STORES[frames](self.rows, self.envs, self.frame_shape, self.dtype)
        self._reader = Reader(self._ring, self._store, self.fields, self.stack)
        self._index = sampler.index(self._ring.slots)
        self.lock = threading.RLock()  # every method holds it, so threads may share a memory
        self._checked_out: Batch | None = None

    @property
    def returns(self) -> Returns:
        """How rewards are summed when a batch is drawn. Each field is an attribute here too."""
        return Returns(self.gamma, self.horizon, self.clip_rewards, self.soft_clip)

    @returns.setter
    def returns(self, returns: Returns) -> None:
        self.gamma = returns.gamma
        self.horizon = returns.horizon
        self.clip_rewards = returns.clip_rewards
        self.soft_clip = returns.soft_clip

    def __len__(self) -> int:
        """The transitions that can be sampled now."""
        return self._ring.valid

    def add(
        self,
        frame: Any,
        action: Any,
        reward: ArrayLike,
        first: ArrayLike,
        terminal: ArrayLike,
        notes: ArrayLike = 0.0,
        *,
        extras: Mapping[str, ArrayLike] | None = None,
    ) -> np.ndarray:
        """Append each emulator's frame, with the action and reward that led to it. Returns ids."""
        frame = self.fields.store_frames(frame, self.envs)
        action, packed = self.fields.store_step(action, extras, self.envs)
        reward = checks.reals("reward", reward)
        first, terminal = checks.flags("first", first), checks.flags("terminal", terminal)
        with self.lock:
            ring = self._ring
            encoded = rows.encode(self.envs, action, reward, first, terminal, ring.games_ended)
            notes = np.full((self.envs, ring.notes.shape[1]), notes, float)
            place = self._append(frame)
            ring.actions[place], ring.rewards[place], ring.flags[place] = encoded
            ring.notes[place] = notes
            if packed is not None:
                ring.packed[place] = packed
            self._index.add(ring.validate_until(ring.time_step - self.n_step))
            return np.arange(ring.next_id - self.envs, ring.next_id)

    def restart(self, frame: Any, where: ArrayLike | None = None) -> None:
        """Start new games from these frames with no step, by default in every emulator.

        Each takes its emulator's newest row, and the frame that was there stays as a final one.
        """
        frame = self.fields.store_frames(frame, self.envs)
        where = np.ones(self.envs, bool) if where is None else checks.flags("where", where)
        if len(where) != self.envs:
            raise ValueError("where must have one entry per emulator")
        with self.lock:
            ring = self._ring
            if ring.games_ended:
                place = self._append(frame)
                ring.flags[place] = rows.FIRST
                for unused in (ring.actions, ring.rewards, ring.notes, ring.packed):
                    unused[place] = 0
                self._index.add(ring.validate_until(ring.time_step - self.n_step))
                return
            slots = ring.slots_at(ring.time_step - 1)
            newest = self._reader.frames(slots)
            for env in np.flatnonzero(where):
                if not ring.flags[slots[env]] & rows.FIRST:
                    ring.flags[slots[env]] |= rows.FIRST | rows.ENDING | rows.FINAL
                    ring.finals[int(slots[env])] = newest[env].tobytes()
            newest[where] = frame[where]
            self._store.write((ring.time_step - 1) % ring.rows, newest)

    def end_games(self) -> None:
        """Cut every emulator's game short, so that its last transitions can be sampled now."""
        with self.lock:
            self._index.add(self._ring.validate_until(self._ring.time_step - 1))
            self._ring.games_ended = True

    def current(self) -> Any:
        """Each emulator's newest stack, to act on."""
        with self.lock:
            if not self.time_steps:
                raise ValueError("the memory is empty")
            return self._reader.stacks(self._ring.slots_at(self._ring.time_step - 1))

    def sample(
        self,
        batch_size: int,
        beta: float = 0.4,
        include_latest: bool = False,
        out: Batch | None = None,
    ) -> Batch:
        """Draw with replacement. An earlier batch passed as `out` is filled and returned."""
        batch_size, beta = checks.count("batch_size", batch_size), checks.number("beta", beta)
        with self.lock:
            if not self._ring.valid:
                raise ValueError("the memory is empty: it holds no whole transition yet")
            reader = self._reader
            if out is not None and (out is not self._checked_out or len(out.id) != batch_size):
                like = reader.unpacked(reader.allocate(batch_size), np.zeros(batch_size, int))
                batches.check_fits(out, like)
                self._checked_out = out
            batch = out if out and self.fields.are_plain else reader.allocate(batch_size)
            latest = self._ring.newest_valid() if include_latest else -1
            jitter = self._random.random(batch_size - 1 if include_latest else batch_size)
            slots = self._index.draw(jitter, latest, beta, batch.weight)
            batch = reader.unpacked(reader.fill(batch, slots, self.returns), slots)
            return batch if out is None or out is batch else batches.copy_into(out, batch)

    def get(self, ids: ArrayLike) -> Batch:
        """The chosen transitions, each with weight 1."""
        ids, reader = checks.integers("ids", ids), self._reader
        with self.lock:
            slots, batch = self._valid_slots(ids), reader.allocate(len(ids))
            batch.weight[:] = 1
            return reader.unpacked(reader.fill(batch, slots, self.returns), slots)

    def sequences(self, ids: ArrayLike, length: int) -> Sequences:
        """The steps from each id onwards. Where they end early, `obs` has the one they led to."""
        ids, length = checks.integers("ids", ids), checks.count("length", length)
        with self.lock:
            self._valid_slots(ids)
            return self._reader.sequences(ids, length, self.returns)

    def steps_unrewarded(self, ids: ArrayLike, most: int) -> np.ndarray:
        """For how many held steps each transition's episode had paid nothing, up to `most`."""
        ids, most, ring = checks.integers("ids", ids), checks.count("most", most), self._ring
        with self.lock:
            self._valid_slots(ids)
            oldest = ring.oldest * self.envs
            return rows.steps_unrewarded(ring.flags, ring.rewards, oldest, self.envs, ids, most)

    def gains_before_pause(self, ids: ArrayLike, steps: int) -> np.ndarray:
        """For rows that have had no reward for `steps` steps or more, how often it came before.

        That is the count of positive rewards in the `steps` steps before the pause, or else 0.
        """
        ids, steps, ring = checks.integers("ids", ids), checks.count("steps", steps), self._ring
        with self.lock:
            self._held_slots(ids)
            oldest = ring.oldest * self.envs
            return rows.gains_before_pause(ring.flags, ring.rewards, oldest, self.envs, ids, steps)

    def frames_of(self, ids: ArrayLike) -> Any:
        """The single frames of rows that are held."""
        ids = checks.integers("ids", ids)
        with self.lock:
            return self.fields.give_frames(self._reader.frames(self._held_slots(ids)))

    def ids(self) -> np.ndarray:
        """The ids of all transitions that can be sampled now, oldest first."""
        with self.lock:
            ids = np.arange(self.time_steps.start * self.envs, self.time_steps.stop * self.envs)
            return ids.compress(self._ring.flags[ids % self._ring.slots] & rows.VALID)

    def update_priorities(self, ids: ArrayLike, errors: ArrayLike) -> None:
        """Ids that were evicted since they were drawn are ignored."""
        ids, errors = checks.integers("ids", ids), checks.reals("errors", errors)
        if len(ids) != len(errors):
            raise ValueError(f"got {len(ids)} ids but {len(errors)} errors")
        with self.lock:
            slots, errors = rows.still_valid(self._ring.flags, self._ring.next_id, ids, errors)
            if len(slots):
                self._index.update(slots, errors)

    def steps(self, chunk: int) -> Iterator[dict[str, Any]]:
        """Every step held, one emulator after another, with single frames and rewards as added."""
        return self._reader.steps(chunk)

    def priorities(self, ids: np.ndarray) -> np.ndarray:
        """NaN for a held row that starts no valid transition."""
        slots = ids % self._ring.slots
        valid = self._ring.flags[slots] & rows.VALID
        return np.where(valid, self._index.priorities(slots), np.nan)

    def clear(self) -> None:
        """Forget every row. Ids go on growing, so late priority updates are still ignored."""
        with self.lock:
            self._ring.clear()
            self._index = self.sampler.index(self._ring.slots)

    @property
    def time_steps(self) -> range:
        """The `add` calls, counted from 0, whose rows are still held."""
        return range(self._ring.oldest, self._ring.time_step)

    @property
    def full(self) -> bool:
        return self._ring.time_step - self._ring.oldest == self.rows

    @property
    def nbytes(self) -> int:
        return self._ring.nbytes + self._store.nbytes + self._index.nbytes

    @property
    def packed_bytes(self) -> int:
        """The part of `nbytes` that grows as a compressed memory fills."""
        return getattr(self._store, "packed_bytes", 0)

    def column(self, env: int, time_steps: range) -> Column:
        ring, slots = self._ring, self._ring.slots_of(env, time_steps)
        first, terminal = (ring.flags[slots] & flag > 0 for flag in (rows.FIRST, rows.TERMINAL))
        action, reward, notes = ring.actions[slots], ring.rewards[slots], ring.notes[slots]
        return Column(action, reward, first, terminal, self.priorities(slots), notes)

    def column_frames(self, env: int, time_steps: range) -> np.ndarray:
        return self._reader.frames(self._ring.slots_of(env, time_steps))

    def save(self, folder: str | os.PathLike[str]) -> None:
        """Write the memory whole or not at all, replacing one saved in `folder` before."""
        with self.lock, storage.writing(folder, self._description(), self._state()) as file:
            self._save_frames(file)

    @classmethod
    def load(cls, folder: str | os.PathLike[str], frames: str | None = None) -> Self:
        """Open a saved memory, in the frame store that it had unless `frames` names the other."""
        if frames not in (None, *STORES):
            raise ValueError(f'frames must be "raw" or "compressed", not {frames!r}')
        memory = cls.__new__(cls)
        with storage.reading(folder) as saved:
            if frames:
                saved.description["settings"]["frames"] = frames
            memory._restore(*saved)
        return memory

    def __getstate__(self) -> tuple[State, State, bytes]:
        with self.lock:
            self._save_frames(frames := io.BytesIO())
            return self._description(), copy.deepcopy(self._state()), frames.getvalue()

    def __setstate__(self, saved: tuple[State, State, bytes]) -> None:
        description, state, frames = saved
        self._restore(description, state, io.BytesIO(frames))

    def _description(self) -> State:
        names = ("capacity", "envs", "stack", "n_step", "gamma", "frames", "clip_rewards")
        settings = {name: getattr(self, name) for name in names}
        return {
            "settings": settings | {"notes": self._ring.notes.shape[1]} | self.fields.arguments(),
            "sampler": [type(self.sampler).__name__, dataclasses.asdict(self.sampler)],
            "chunk_ticks": storage.chunk_length(self.envs, self.fields.stored_frame),
        }

    def _state(self) -> State:
        return {
            "ring": self._ring.get_state(),
            "sampler": self._index.get_state(self._ring.used_slots),
            "random": self._random.bit_generator.state,
            "horizon": self.horizon,
            "soft_clip": self.soft_clip,
        }

    def _save_frames(self, file: IO[bytes]) -> None:
        storage.save_frames(file, self._store, self._ring, self.fields.stored_frame)

    def _restore(self, description: State, state: State, frames: IO[bytes]) -> None:
        name, arguments = description["sampler"]
        Replay.__init__(self, **description["settings"], sampler=_SAMPLERS[name](**arguments))
        self._ring.set_state(state.pop("ring"))
        self._index.set_state(state.pop("sampler"), self._ring.valid_slots())
        self._random.bit_generator.state = state["random"]
        self.horizon = checks.count("horizon", state["horizon"])
        self.soft_clip = bool(state.get("soft_clip"))  # version 2 has none, also where pickled
        blank, length = self.fields.stored_frame, description["chunk_ticks"]
        storage.load_frames(frames, self._store, self._ring, blank, length)

    def _append(self, frame: np.ndarray) -> slice:
        """Make room for one time step, and store its frames. The caller fills in its slots."""
        ring = self._ring
        if self.full:
            ring.oldest += 1
            self._index.remove(ring.invalidate_until(ring.oldest + self.stack - 1))
        row = ring.time_step % ring.rows
        place = slice(row * self.envs, (row + 1) * self.envs)
        if ring.finals:
            for slot in range(place.start, place.stop):
                ring.finals.pop(slot, None)
        self._store.write(row, frame)
        ring.time_step += 1
        ring.games_ended = False
        return place

    def _held_slots(self, ids: np.ndarray) -> np.ndarray:
        if ((ids < self._ring.oldest * self.envs) | (ids >= self._ring.next_id)).any():
            raise ValueError("unknown id: the memory does not hold that row")
        return ids % self._ring.slots

    def _valid_slots(self, ids: np.ndarray) -> np.ndarray:
        slots, _ = rows.still_valid(self._ring.flags, self._ring.next_id, ids, np.zeros(len(ids)))
        if len(slots) < len(ids):
            unknown = np.setdiff1d(ids, self.ids())[0]
            raise ValueError(f"unknown id {unknown}: it starts no transition that can be sampled")
        return slots
