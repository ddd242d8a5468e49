"""`Replay`: rows go in, stacked n-step transitions come out."""

import dataclasses
import os
from pathlib import Path
from typing import Any, NamedTuple, Self

import numpy as np
from numpy.typing import ArrayLike, DTypeLike

from agent.core import files
from agent.core.state import load_state, save_state
from agent.memory import checks, rows, storage
from agent.memory.frames import STORES, FrameStore, copy_frames, copy_stack_pairs
from agent.memory.rank import Rank
from agent.memory.samplers import Proportional, Uniform

FORMAT_VERSION = 1
_KIND = "saved memory"
_SAMPLERS: dict[str, Any] = {kind.__name__: kind for kind in (Uniform, Proportional, Rank)}


class Batch(NamedTuple):
    id: np.ndarray
    obs: np.ndarray
    action: np.ndarray
    reward: np.ndarray
    discount: np.ndarray
    next_obs: np.ndarray
    weight: np.ndarray


class Column(NamedTuple):
    """Consecutive rows of one emulator as they were added, less their frames."""

    action: np.ndarray
    reward: np.ndarray
    first: np.ndarray
    terminal: np.ndarray
    priority: np.ndarray  # NaN where the row starts no transition on offer
    notes: np.ndarray


class Replay:
    """A ring of rows, one per emulator and `add`. docs/memory.md describes the row model."""

    def __init__(
        self,
        capacity: int,
        frame_shape: tuple[int, ...],
        dtype: DTypeLike = np.uint8,
        envs: int = 1,
        stack: int = 4,
        n_step: int = 1,
        gamma: float = 0.99,
        frames: str = "raw",
        clip_rewards: bool = False,
        seed: int = 0,
        sampler: Uniform | Proportional | Rank = Proportional(),
        notes: int = 0,
    ) -> None:
        self.capacity, self.envs = checks.count("capacity", capacity), checks.count("envs", envs)
        self.stack, self.n_step = checks.count("stack", stack), checks.count("n_step", n_step)
        self.gamma, self.clip_rewards = checks.number("gamma", gamma, 1), bool(clip_rewards)
        self.horizon = self.n_step  # may be lowered at any time: returns are summed when sampling
        self.blank = checks.blank_frame(frame_shape, dtype)
        self.frame_shape, self.dtype = self.blank.shape, self.blank.dtype
        if frames not in STORES:
            raise ValueError(f'frames must be "raw" or "compressed", not {frames!r}')
        if not isinstance(sampler, Uniform | Proportional | Rank):
            raise ValueError(f"sampler must be Uniform(), Proportional() or Rank(): {sampler!r}")
        self.frames, self.sampler = frames, sampler
        self._random = np.random.default_rng(checks.count("seed", seed, 0))
        self.rows = max(-(-self.capacity // self.envs), self.stack + self.n_step)
        self._ring = rows.Ring(self.rows, self.envs, checks.count("notes", notes, 0))
        self._store: FrameStore = STORES[frames](self.rows, self.envs, self.frame_shape, self.dtype)
        self._index = sampler.index(self._ring.slots)

    def __len__(self) -> int:
        """The transitions that can be sampled now."""
        return self._ring.offered

    def add(
        self,
        frame: ArrayLike,
        action: ArrayLike,
        reward: ArrayLike,
        first: ArrayLike,
        terminal: ArrayLike,
        notes: ArrayLike = 0.0,
    ) -> np.ndarray:
        """Append each emulator's frame, with the action and reward that led to it. Returns ids."""
        ring = self._ring
        frame = checks.frames(frame, self.envs, self.blank)
        numbers = (checks.integers("action", action), checks.reals("reward", reward))
        flags = (checks.flags("first", first), checks.flags("terminal", terminal))
        action, reward, marks = rows.encode(self.envs, *numbers, *flags, ring.games_ended)
        noted = np.full((self.envs, ring.notes.shape[1]), notes, float)
        if self.full:
            ring.oldest += 1
            self._index.withdraw(ring.withdraw_until(ring.oldest + self.stack - 1))
        row = ring.tick % ring.rows
        place = slice(row * self.envs, (row + 1) * self.envs)
        self._store.write(row, frame)
        ring.actions[place], ring.rewards[place] = action, reward
        ring.marks[place], ring.notes[place] = marks, noted
        ring.tick += 1
        ring.games_ended = False
        self._index.offer(ring.offer_until(ring.tick - self.n_step))
        return np.arange((ring.tick - 1) * self.envs, ring.tick * self.envs)

    def end_games(self) -> None:
        """Cut every emulator's game short, so that its last transitions can be sampled now."""
        self._index.offer(self._ring.offer_until(self._ring.tick - 1))
        self._ring.games_ended = True

    def current(self) -> np.ndarray:
        """Each emulator's newest stack, to act on."""
        if not self.ticks:
            raise ValueError("the memory is empty")
        newest = self._ring.slots_at(self._ring.tick - 1)
        return self._read(rows.trace_stacks(self._ring.marks, self.envs, newest, self.stack))

    def sample(
        self,
        batch_size: int,
        beta: float = 0.4,
        include_latest: bool = False,
        out: Batch | None = None,
    ) -> Batch:
        """Draw with replacement. An earlier batch passed as `out` is filled and returned."""
        batch_size, beta = checks.count("batch_size", batch_size), checks.number("beta", beta)
        if not self._ring.offered:
            raise ValueError("the memory is empty: it holds no whole transition yet")
        batch = self._allocate(batch_size) if out is None else self._reuse(out, batch_size)
        slots = self._index.draw(self._random.random(batch_size - bool(include_latest)))
        if include_latest:
            slots = np.append(slots, self._ring.newest_offered())
        self._index.weights(slots, beta, batch.weight)
        return self._gather(slots, batch)

    def get(self, ids: ArrayLike) -> Batch:
        """The chosen transitions, each with weight 1."""
        ids = checks.integers("ids", ids)
        slots, _ = self._on_offer(ids, np.zeros(len(ids)))
        if len(slots) < len(ids):
            unknown = np.setdiff1d(ids, self.ids())[0]
            raise ValueError(f"unknown id {unknown}: it starts no transition that can be sampled")
        batch = self._allocate(len(ids))
        batch.weight[:] = 1
        return self._gather(slots, batch)

    def ids(self) -> np.ndarray:
        """The ids of all transitions that can be sampled now, oldest first."""
        ids = np.arange(self.ticks.start * self.envs, self.ticks.stop * self.envs)
        return ids.compress(self._ring.marks[ids % self._ring.slots] & rows.OFFERED)

    def update_priorities(self, ids: ArrayLike, errors: ArrayLike) -> None:
        """Ids that were evicted since they were drawn are ignored."""
        ids, errors = checks.integers("ids", ids), checks.reals("errors", errors)
        if len(ids) != len(errors):
            raise ValueError(f"got {len(ids)} ids but {len(errors)} errors")
        slots, errors = self._on_offer(ids, errors)
        if len(slots):
            self._index.update(slots, errors)

    def priorities(self, ids: np.ndarray) -> np.ndarray:
        """NaN for a held row that starts no transition on offer."""
        slots = ids % self._ring.slots
        offered = self._ring.marks[slots] & rows.OFFERED
        return np.where(offered, self._index.priorities(slots), np.nan)

    def clear(self) -> None:
        """Forget every row. Ids go on growing, so late priority updates are still ignored."""
        self._ring.clear()
        self._index = self.sampler.index(self._ring.slots)

    @property
    def ticks(self) -> range:
        """The `add` calls, counted from 0, whose rows are still held."""
        return range(self._ring.oldest, self._ring.tick)

    @property
    def full(self) -> bool:
        return self._ring.tick - self._ring.oldest == self.rows

    @property
    def nbytes(self) -> int:
        return self._ring.nbytes + self._store.nbytes + self._index.nbytes

    @property
    def packed_bytes(self) -> int:
        """The part of `nbytes` that grows as a compressed memory fills."""
        return getattr(self._store, "packed_bytes", 0)

    def column(self, env: int, ticks: range) -> Column:
        ring, slots = self._ring, self._column_slots(env, ticks)
        first, terminal = (ring.marks[slots] & mark > 0 for mark in (rows.FIRST, rows.TERMINAL))
        action, reward, notes = ring.actions[slots], ring.rewards[slots], ring.notes[slots]
        return Column(action, reward, first, terminal, self.priorities(slots), notes)

    def column_frames(self, env: int, ticks: range) -> np.ndarray:
        return self._read(self._column_slots(env, ticks))

    def save(self, folder: str | os.PathLike[str]) -> None:
        """Write the memory whole or not at all, replacing one saved in `folder` before."""
        folder = Path(folder).resolve()
        if folder.is_file() or (folder.exists() and not self._replaceable(folder)):
            raise ValueError(f"{folder} holds something other than a saved memory")
        names = ("capacity", "frame_shape", "envs", "stack", "n_step", "gamma", "frames")
        settings = {name: getattr(self, name) for name in (*names, "clip_rewards")}
        chunk_ticks = storage.chunk_ticks(self.envs, self.blank)
        manifest = {
            "kind": _KIND,
            "format_version": FORMAT_VERSION,
            "settings": settings | {"dtype": self.dtype.str, "notes": self._ring.notes.shape[1]},
            "sampler": [type(self.sampler).__name__, dataclasses.asdict(self.sampler)],
            "chunk_ticks": chunk_ticks,
        }
        state = {
            "ring": self._ring.get_state(),
            "sampler": self._index.get_state(self._ring.used_slots),
            "random": self._random.bit_generator.state,
        }
        with files.sealed_folder(folder, manifest) as scratch:
            save_state(scratch / "state.zst", state)
            path = scratch / "frames.zst"
            storage.save_frames(path, self._store, self._ring, self.blank, chunk_ticks)

    @classmethod
    def load(cls, folder: str | os.PathLike[str], frames: str | None = None) -> Self:
        """Open a saved memory, in the frame store that it had unless `frames` names the other."""
        folder = Path(folder).resolve()
        files.restore_replaced(folder)
        manifest = files.read_manifest(folder, _KIND, FORMAT_VERSION)
        settings = manifest["settings"] | ({"frames": frames} if frames else {})
        name, arguments = manifest["sampler"]
        memory = cls(**settings, sampler=_SAMPLERS[name](**arguments))
        state = load_state(folder / "state.zst")
        memory._ring.set_state(state.pop("ring"))
        memory._index.set_state(state.pop("sampler"))
        memory._random.bit_generator.state = state["random"]
        path, ticks = folder / "frames.zst", manifest["chunk_ticks"]
        storage.load_frames(path, memory._store, memory._ring, memory.blank, ticks)
        return memory

    @staticmethod
    def _replaceable(folder: Path) -> bool:
        held = {path.name for path in folder.iterdir()}
        return not held or held == {files.MANIFEST, "state.zst", "frames.zst"}

    def _on_offer(self, ids: np.ndarray, values: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        return rows.still_offered(self._ring.marks, self._ring.tick * self.envs, ids, values)

    def _column_slots(self, env: int, ticks: range) -> np.ndarray:
        return np.arange(ticks.start, ticks.stop) % self.rows * self.envs + env

    def _read(self, slots: np.ndarray) -> np.ndarray:
        frames = np.empty((*slots.shape, *self.frame_shape), self.dtype)
        copy_frames(*self._store.locate(slots), frames)
        return frames

    def _allocate(self, size: int) -> Batch:
        stacks = np.empty((2, size, self.stack, *self.frame_shape), self.dtype)
        whole, real = np.empty((2, size), np.int64), np.empty((3, size), np.float32)
        return Batch(whole[0], stacks[0], whole[1], real[0], real[1], stacks[1], real[2])

    def _reuse(self, out: Batch, size: int) -> Batch:
        stacks = ((size, self.stack, *self.frame_shape), self.dtype)
        whole, real = ((size,), np.int64), ((size,), np.float32)
        wanted = [whole, stacks, whole, real, real, stacks, real]
        fields = out if isinstance(out, Batch) else ()
        if [(field.shape, field.dtype) for field in fields if field.flags.carray] != wanted:
            raise ValueError(f"out must be an earlier batch of {size} from this memory")
        return out

    def _gather(self, slots: np.ndarray, batch: Batch) -> Batch:
        ring = self._ring
        traced = rows.trace_transitions(
            *(ring.marks, ring.actions, ring.rewards, ring.tick * self.envs, slots),
            *(self.envs, self.stack, self.horizon, self.gamma, self.clip_rewards),
            *(batch.id, batch.action, batch.reward, batch.discount),
        )
        copy_stack_pairs(*self._store.locate(traced), batch.obs, batch.next_obs)
        return batch
