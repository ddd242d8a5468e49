"""`Replay`: rows go in, stacked n-step transitions come out."""

import copy
import dataclasses
import io
import os
import threading
from collections.abc import Iterator, Mapping
from pathlib import Path
from typing import IO, Any, Self

import numpy as np
from numpy.typing import ArrayLike

from agent.core import files
from agent.core.errors import DamagedError
from agent.core.state import State, load_state, save_state
from agent.memory import batch as batches
from agent.memory import checks, migrations, packing, returns, rows, storage
from agent.memory.batch import Batch, BatchWithExtras, Column, Sequences
from agent.memory.frames import STORES, FrameStore, copy_frames, copy_stack_pairs
from agent.memory.packing import Packing
from agent.memory.rank import Rank
from agent.memory.returns import Returns
from agent.memory.samplers import Proportional, Uniform

FORMAT_VERSION = 3
_KIND = "saved memory"
_SAMPLERS: dict[str, Any] = {kind.__name__: kind for kind in (Uniform, Proportional, Rank)}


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

    gamma: float = returns.attribute("gamma")
    horizon: int = returns.attribute("horizon")
    clip_rewards: bool = returns.attribute("clip_rewards")
    soft_clip: bool = returns.attribute("soft_clip")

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
        self.capacity, self.envs = checks.count("capacity", capacity), checks.count("envs", envs)
        self.stack, self.n_step = checks.count("stack", stack), checks.count("n_step", n_step)
        self.returns = Returns(checks.number("gamma", gamma, 1), self.n_step, bool(clip_rewards))
        self.frame_blanks = packing.blanks(frame_shape, dtype)
        self._frame_packing = Packing(self.frame_blanks) if packing.is_nested(frame_shape) else None
        self.blank = (
            checks.blank_frame((self._frame_packing.size,), np.uint8)
            if self._frame_packing
            else self.frame_blanks
        )
        self._plain_actions = action_dtype is None and not action_shape
        default_dtype = np.int64 if self._plain_actions else np.float32
        self.action_blanks = packing.blanks(
            action_shape, default_dtype if action_dtype is None else action_dtype
        )
        self.extras = checks.extras(extras or {})
        self._step_packing = Packing(
            {"extras": self.extras}
            | ({} if self._plain_actions else {"action": self.action_blanks})
        )
        self.frame_shape, self.dtype = self.blank.shape, self.blank.dtype
        if frames not in STORES:
            raise ValueError(f'frames must be "raw" or "compressed", not {frames!r}')
        if not isinstance(sampler, Uniform | Proportional | Rank):
            raise ValueError(f"sampler must be Uniform(), Proportional() or Rank(): {sampler!r}")
        self.frames, self.sampler = frames, sampler
        self._random = np.random.default_rng(checks.count("seed", seed, 0))
        self.rows = max(-(-self.capacity // self.envs), self.stack + self.n_step)
        self._ring = rows.Ring(
            self.rows, self.envs, checks.count("notes", notes, 0), self._step_packing.size
        )
        self._store: FrameStore = STORES[frames](self.rows, self.envs, self.frame_shape, self.dtype)
        self._index = sampler.index(self._ring.slots)
        self.lock = threading.RLock()  # every method holds it, so threads may share a memory
        self._checked_out: Batch | None = None

    def __len__(self) -> int:
        """The transitions that can be sampled now."""
        return self._ring.offered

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
        frame, packed = self._as_stored(frame), None
        if unknown := set(extras or ()) - set(self.extras):
            raise ValueError(f"this memory has no extra field {min(unknown)}")
        if self._step_packing.size:
            packed = self._step_packing.pack("", {"action": action, "extras": extras}, self.envs)
        action = (
            checks.integers("action", action)
            if self._plain_actions
            else np.zeros(self.envs, np.int64)
        )
        reward = checks.reals("reward", reward)
        first, terminal = checks.flags("first", first), checks.flags("terminal", terminal)
        with self.lock:
            encoded = rows.encode(
                self.envs, action, reward, first, terminal, self._ring.games_ended
            )
            return self._append(
                frame,
                *encoded,
                np.full((self.envs, self._ring.notes.shape[1]), notes, float),
                packed,
            )

    def restart(self, frame: Any, where: ArrayLike | None = None) -> None:
        """Start new games from these frames with no step, by default in every emulator.

        Each takes its emulator's newest row, and the frame that was there stays as a final one.
        """
        frame = self._as_stored(frame)
        where = np.ones(self.envs, bool) if where is None else checks.flags("where", where)
        if len(where) != self.envs:
            raise ValueError("where must have one entry per emulator")
        with self.lock:
            ring = self._ring
            if ring.games_ended:
                self._append(frame, 0, 0, rows.FIRST, 0, 0)
                return
            slots = ring.slots_at(ring.tick - 1)
            newest = self._read(slots)
            for env in np.flatnonzero(where):
                if not ring.marks[slots[env]] & rows.FIRST:
                    ring.marks[slots[env]] |= rows.FIRST | rows.ENDING | rows.FINAL
                    ring.finals[int(slots[env])] = newest[env].tobytes()
            newest[where] = frame[where]
            self._store.write((ring.tick - 1) % ring.rows, newest)

    def end_games(self) -> None:
        """Cut every emulator's game short, so that its last transitions can be sampled now."""
        with self.lock:
            self._index.offer(self._ring.offer_until(self._ring.tick - 1))
            self._ring.games_ended = True

    def current(self) -> Any:
        """Each emulator's newest stack, to act on."""
        with self.lock:
            if not self.ticks:
                raise ValueError("the memory is empty")
            newest = self._ring.slots_at(self._ring.tick - 1)
            return self._as_given(
                self._read(rows.trace_stacks(self._ring.marks, self.envs, newest, self.stack))
            )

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
            if not self._ring.offered:
                raise ValueError("the memory is empty: it holds no whole transition yet")
            if out is not None and (out is not self._checked_out or len(out.id) != batch_size):
                batches.check_fits(
                    out, self._unpacked(self._allocate(batch_size), np.zeros(batch_size, int))
                )
                self._checked_out = out
            in_place = out is not None and not (self._frame_packing or self._step_packing.size)
            batch = out if out and in_place else self._allocate(batch_size)
            latest = self._ring.newest_offered() if include_latest else -1
            jitter = self._random.random(batch_size - 1 if include_latest else batch_size)
            slots = self._index.draw(jitter, latest, beta, batch.weight)
            batch = self._unpacked(self._gather(slots, batch, self.returns), slots)
            return batch if out is None or in_place else batches.copy_into(out, batch)

    def get(self, ids: ArrayLike) -> Batch:
        """The chosen transitions, each with weight 1."""
        ids = checks.integers("ids", ids)
        with self.lock:
            slots = self._offered_slots(ids)
            batch = self._allocate(len(ids))
            batch.weight[:] = 1
            return self._unpacked(self._gather(slots, batch, self.returns), slots)

    def sequences(self, ids: ArrayLike, length: int) -> Sequences:
        """The steps from each id onwards. Where they end early, `obs` has the one they led to."""
        ids, length = checks.integers("ids", ids), checks.count("length", length)
        with self.lock:
            ring, steps = self._ring, np.arange(length)
            slots = (self._offered_slots(ids)[:, None] + steps * self.envs) % ring.slots
            counts = rows.steps_ahead(ring.marks, ring.tick * self.envs, self.envs, ids, length)
            valid = steps < counts[:, None]
            found = self._gather(
                slots[valid], self._allocate(int(valid.sum())), self.returns._replace(horizon=1)
            )
            padded = batches.Batch(
                *(np.zeros((valid.size, *each.shape[1:]), each.dtype) for each in found)
            )
            for target, source in zip(padded[1:5], found[1:5], strict=True):
                target[valid.ravel()] = source
            short = np.flatnonzero(counts < length)
            padded.obs[short * length + counts[short]] = found.next_obs[counts.cumsum()[short] - 1]
            fields = self._unpacked(padded, slots.ravel())[1:5]
        shaped = (leaf.reshape(*valid.shape, *leaf.shape[1:]) for _, leaf in packing.leaves(fields))
        obs, action, reward, discount = packing.mapped(fields, shaped)
        return Sequences(obs, action, reward, discount, valid)

    def steps_unrewarded(self, ids: ArrayLike, most: int) -> np.ndarray:
        """For how many held steps each transition's episode had paid nothing, up to `most`."""
        ids, most, ring = checks.integers("ids", ids), checks.count("most", most), self._ring
        with self.lock:
            self._offered_slots(ids)
            oldest = ring.oldest * self.envs
            return rows.steps_unrewarded(ring.marks, ring.rewards, oldest, self.envs, ids, most)

    def frames_of(self, ids: ArrayLike) -> Any:
        """The single frames of rows that are held."""
        ids = checks.integers("ids", ids)
        with self.lock:
            ticks = ids // self.envs
            if len(ids) and not self.ticks.start <= ticks.min() <= ticks.max() < self.ticks.stop:
                raise ValueError("unknown id: the memory does not hold that row")
            return self._as_given(self._read(ids % self._ring.slots))

    def ids(self) -> np.ndarray:
        """The ids of all transitions that can be sampled now, oldest first."""
        with self.lock:
            ids = np.arange(self.ticks.start * self.envs, self.ticks.stop * self.envs)
            return ids.compress(self._ring.marks[ids % self._ring.slots] & rows.OFFERED)

    def update_priorities(self, ids: ArrayLike, errors: ArrayLike) -> None:
        """Ids that were evicted since they were drawn are ignored."""
        ids, errors = checks.integers("ids", ids), checks.reals("errors", errors)
        if len(ids) != len(errors):
            raise ValueError(f"got {len(ids)} ids but {len(errors)} errors")
        with self.lock:
            slots, errors = self._on_offer(ids, errors)
            if len(slots):
                self._index.update(slots, errors)

    def steps(self, chunk: int) -> Iterator[dict[str, Any]]:
        """Every step held, one emulator after another, with single frames and rewards as added."""
        ring = self._ring
        for env in range(self.envs):
            slots = self._column_slots(env, self.ticks[:-1])
            following = ring.marks[(slots + self.envs) % ring.slots]
            slots = slots[following & (rows.FIRST | rows.ENDING) != rows.FIRST]
            for part in (slots[at : at + chunk] for at in range(0, len(slots), chunk)):
                batch = self._gather(
                    part,
                    batches.allocate(len(part), (1, *self.frame_shape), self.dtype),
                    Returns(self.gamma, 1),
                )
                batch = self._unpacked(
                    batch._replace(obs=batch.obs[:, 0], next_obs=batch.next_obs[:, 0]), part
                )
                yield {
                    "obs": batch.obs,
                    "action": batch.action,
                    "reward": batch.reward,
                    "first": ring.marks[part] & rows.FIRST > 0,
                    "terminated": ring.marks[(part + self.envs) % ring.slots] & rows.TERMINAL > 0,
                    "next_obs": batch.next_obs,
                    "extras": getattr(batch, "extras", {}),
                }

    def priorities(self, ids: np.ndarray) -> np.ndarray:
        """NaN for a held row that starts no transition on offer."""
        slots = ids % self._ring.slots
        offered = self._ring.marks[slots] & rows.OFFERED
        return np.where(offered, self._index.priorities(slots), np.nan)

    def clear(self) -> None:
        """Forget every row. Ids go on growing, so late priority updates are still ignored."""
        with self.lock:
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
        with self.lock:
            manifest: State = {
                "kind": _KIND,
                "format_version": FORMAT_VERSION,
            } | self._description()
            with (
                files.sealed_folder(folder, manifest) as scratch,
                (scratch / "frames.zst").open("wb") as file,
            ):
                save_state(scratch / "state.zst", self._state())
                storage.save_frames(
                    file, self._store, self._ring, self.blank, manifest["chunk_ticks"]
                )

    @classmethod
    def load(cls, folder: str | os.PathLike[str], frames: str | None = None) -> Self:
        """Open a saved memory, in the frame store that it had unless `frames` names the other."""
        folder = Path(folder).resolve()
        files.restore_replaced(folder)
        manifest = files.read_manifest(folder, _KIND, FORMAT_VERSION)
        manifest["settings"] |= {"frames": frames} if frames else {}
        memory = cls.__new__(cls)
        with (folder / "frames.zst").open("rb") as file:
            state = migrations.state(load_state(folder / "state.zst"), manifest)
            try:
                memory._restore(manifest, state, file)
            except (ValueError, IndexError, KeyError, TypeError, EOFError) as error:
                raise DamagedError(f"The memory in {folder} is damaged: {error}.") from None
        return memory

    def __getstate__(self) -> tuple[State, State, bytes]:
        with self.lock:
            description, frames = self._description(), io.BytesIO()
            storage.save_frames(
                frames, self._store, self._ring, self.blank, description["chunk_ticks"]
            )
            return description, copy.deepcopy(self._state()), frames.getvalue()

    def __setstate__(self, saved: tuple[State, State, bytes]) -> None:
        self._restore(saved[0], saved[1], io.BytesIO(saved[2]))

    def _description(self) -> State:
        names = ("capacity", "envs", "stack", "n_step", "gamma", "frames", "clip_rewards")
        settings = {name: getattr(self, name) for name in names} | {
            "notes": self._ring.notes.shape[1]
        }
        settings["frame_shape"], settings["dtype"] = packing.described(self.frame_blanks)
        if not self._plain_actions:
            settings["action_shape"], settings["action_dtype"] = packing.described(
                self.action_blanks
            )
        settings["extras"] = {name: packing.described(each) for name, each in self.extras.items()}
        return {
            "settings": settings,
            "sampler": [type(self.sampler).__name__, dataclasses.asdict(self.sampler)],
            "chunk_ticks": storage.chunk_ticks(self.envs, self.blank),
        }

    def _state(self) -> State:
        return {
            "ring": self._ring.get_state(),
            "sampler": self._index.get_state(self._ring.used_slots),
            "random": self._random.bit_generator.state,
            "horizon": self.horizon,
            "soft_clip": self.soft_clip,
        }

    def _restore(self, description: State, state: State, frames: IO[bytes]) -> None:
        name, arguments = description["sampler"]
        Replay.__init__(self, **description["settings"], sampler=_SAMPLERS[name](**arguments))
        self._ring.set_state(state.pop("ring"))
        self._index.set_state(state.pop("sampler"), self._ring.offered_slots())
        self._random.bit_generator.state = state["random"]
        self.horizon = checks.count("horizon", state["horizon"])
        self.soft_clip = bool(state.get("soft_clip"))  # version 2 has none, also where pickled
        storage.load_frames(frames, self._store, self._ring, self.blank, description["chunk_ticks"])

    @staticmethod
    def _replaceable(folder: Path) -> bool:
        held = {path.name for path in folder.iterdir()}
        return not held or held == {files.MANIFEST, "state.zst", "frames.zst"}

    def _as_stored(self, frame: Any) -> np.ndarray:
        if self._frame_packing:
            return self._frame_packing.pack("frame", frame, self.envs)
        return checks.frames(frame, self.envs, self.blank)

    def _as_given(self, frames: np.ndarray) -> Any:
        return self._frame_packing.unpack(frames) if self._frame_packing else frames

    def _append(
        self, frame: np.ndarray, action: Any, reward: Any, marks: Any, notes: Any, packed: Any
    ) -> np.ndarray:
        ring = self._ring
        if self.full:
            ring.oldest += 1
            self._index.withdraw(ring.withdraw_until(ring.oldest + self.stack - 1))
        row = ring.tick % ring.rows
        place = slice(row * self.envs, (row + 1) * self.envs)
        for slot in range(place.start, place.stop) if ring.finals else ():
            ring.finals.pop(slot, None)
        self._store.write(row, frame)
        ring.actions[place], ring.rewards[place] = action, reward
        ring.marks[place], ring.notes[place] = marks, notes
        if packed is not None:
            ring.packed[place] = packed
        ring.tick += 1
        ring.games_ended = False
        self._index.offer(ring.offer_until(ring.tick - self.n_step))
        return np.arange((ring.tick - 1) * self.envs, ring.tick * self.envs)

    def _on_offer(self, ids: np.ndarray, values: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        return rows.still_offered(self._ring.marks, self._ring.tick * self.envs, ids, values)

    def _offered_slots(self, ids: np.ndarray) -> np.ndarray:
        slots, _ = self._on_offer(ids, np.zeros(len(ids)))
        if len(slots) < len(ids):
            unknown = np.setdiff1d(ids, self.ids())[0]
            raise ValueError(f"unknown id {unknown}: it starts no transition that can be sampled")
        return slots

    def _column_slots(self, env: int, ticks: range) -> np.ndarray:
        return np.arange(ticks.start, ticks.stop) % self.rows * self.envs + env

    def _read(self, slots: np.ndarray) -> np.ndarray:
        frames = np.empty((*slots.shape, *self.frame_shape), self.dtype)
        copy_frames(*self._store.locate(slots), frames)
        return frames

    def _allocate(self, size: int) -> Batch:
        return batches.allocate(size, (self.stack, *self.frame_shape), self.dtype)

    def _gather(self, slots: np.ndarray, batch: Batch, summing: Returns) -> Batch:
        ring = self._ring
        traced, finals = rows.trace_transitions(
            ring.marks,
            ring.actions,
            ring.rewards,
            ring.tick * self.envs,
            slots,
            self.envs,
            batch.obs.shape[1],
            summing.horizon,
            float(summing.gamma),
            summing.clip_rewards,
            summing.soft_clip,
            batch.id,
            batch.action,
            batch.reward,
            batch.discount,
        )
        copy_stack_pairs(*self._store.locate(traced), batch.obs, batch.next_obs)
        for at in finals.tolist():
            final = np.frombuffer(ring.finals[traced[1, at, -1]], self.dtype)
            batch.next_obs[at, -1] = final.reshape(self.frame_shape)
        return batch

    def _unpacked(self, batch: Batch, slots: np.ndarray) -> Batch:
        if not (self._frame_packing or self._step_packing.size):
            return batch
        step = self._step_packing.unpack(self._ring.packed[(slots + self.envs) % self._ring.slots])
        obs, next_obs = self._as_given(batch.obs), self._as_given(batch.next_obs)
        whole = BatchWithExtras(
            *batch._replace(obs=obs, action=step.get("action", batch.action), next_obs=next_obs)
        )
        whole.extras = step["extras"]
        return whole
