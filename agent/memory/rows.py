"""The ring of rows, less their frames, and the compiled walks along it.

A row's id is `tick * envs + emulator`, and its slot is its id modulo the number of slots.
"""

import sys

import numpy as np

from agent.core.jit import compiled
from agent.core.state import State

FIRST, TERMINAL, OFFERED = 1, 2, 4
ENDING = 8  # a first row whose action, reward and TERMINAL still belong to the game before it
FINAL = 16  # and that game's last frame is in `Ring.finals`


@compiled
def encode(
    envs: int,
    action: np.ndarray,
    reward: np.ndarray,
    first: np.ndarray,
    terminal: np.ndarray,
    all_first: bool,
) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """An `add`'s actions, rewards and marks as stored, with zeros for what a first row ignores."""
    if not len(action) == len(reward) == len(first) == len(terminal) == envs:
        raise ValueError("action, reward, first and terminal must have one entry per emulator")
    actions, rewards = np.zeros(envs, np.int32), np.zeros(envs, np.float32)
    marks = np.full(envs, FIRST, np.uint8)
    for env in range(envs):
        if not first[env] or terminal[env]:
            actions[env], rewards[env] = action[env], reward[env]
            if actions[env] != action[env] or not np.isfinite(rewards[env]):
                raise ValueError("action and reward must be finite, and fit in 32 bits")
            marks[env] = (
                FIRST if all_first else TERMINAL * terminal[env] | (FIRST | ENDING) * first[env]
            )
    return actions, rewards, marks


@compiled
def _wrap(slot: int, slots: int) -> int:
    """`slot % slots` for at most one turn of the ring, without the cost of a division."""
    return slot + slots if slot < 0 else slot - slots if slot >= slots else slot


@compiled
def _follows(mark: int) -> bool:
    """Whether this row's action was taken from the row before it."""
    return mark & (FIRST | ENDING) != FIRST


@compiled
def _trace_stack(marks: np.ndarray, envs: int, slot: int, out: np.ndarray) -> None:
    for back in range(len(out) - 1, -1, -1):
        out[back] = slot
        if slot >= 0:
            slot = -1 if marks[slot] & FIRST else _wrap(slot - envs, len(marks))


@compiled
def trace_stacks(marks: np.ndarray, envs: int, slots: np.ndarray, stack: int) -> np.ndarray:
    """The frame slots of the stack that ends at each slot; -1 before a game's first frame."""
    traced = np.empty((len(slots), stack), np.int64)
    for at in range(len(slots)):
        _trace_stack(marks, envs, slots[at], traced[at])
    return traced


@compiled
def trace_transitions(
    marks: np.ndarray,
    actions: np.ndarray,
    rewards: np.ndarray,
    next_id: int,
    slots: np.ndarray,
    envs: int,
    stack: int,
    n_step: int,
    gamma: float,
    clip: bool,
    soft: bool,
    out_id: np.ndarray,
    out_action: np.ndarray,
    out_reward: np.ndarray,
    out_discount: np.ndarray,
) -> tuple[np.ndarray, np.ndarray]:
    """Fill in each transition's numbers, and return the frame slots of its two stacks.

    Also the transitions whose newest frame is a final one, for which its row's slot stands.
    """
    finals, count = np.empty(len(slots), np.int64), 0
    traced = np.empty((2, len(slots), stack), np.int64)
    for at in range(len(slots)):
        last = slots[at]
        out_id[at] = next_id - 1 - (next_id - 1 - last) % len(marks)
        out_action[at] = actions[_wrap(last + envs, len(marks))]
        total, discount = 0.0, 1.0
        for _ in range(min(n_step, (next_id - 1 - out_id[at]) // envs)):
            following = _wrap(last + envs, len(marks))
            if not _follows(marks[following]):
                break
            last = following
            reward = np.float64(rewards[last])
            if clip:
                reward = np.sign(reward) * (np.sqrt(abs(reward)) if soft else min(abs(reward), 1))
            total += discount * reward
            discount *= gamma
            if marks[last] & TERMINAL:
                discount = 0.0
            if marks[last] & (TERMINAL | ENDING):
                break
        out_reward[at], out_discount[at] = total, discount
        _trace_stack(marks, envs, slots[at], traced[0, at])
        if marks[last] & FINAL:
            _trace_stack(marks, envs, _wrap(last - envs, len(marks)), traced[1, at, :-1])
            traced[1, at, -1], finals[count] = last, at
            count += 1
        else:
            _trace_stack(marks, envs, last, traced[1, at])
    return traced, finals[:count]


@compiled
def steps_ahead(
    marks: np.ndarray, next_id: int, envs: int, ids: np.ndarray, most: int
) -> np.ndarray:
    """How many steps of its episode follow each id's row, up to `most`."""
    counts = np.zeros(len(ids), np.int64)
    for at in range(len(ids)):
        for row_id in range(ids[at] + envs, min(ids[at] + (most + 1) * envs, next_id), envs):
            mark = marks[row_id % len(marks)]
            counts[at] += _follows(mark)
            if mark & FIRST:
                break
    return counts


@compiled
def steps_unrewarded(
    marks: np.ndarray, rewards: np.ndarray, oldest_id: int, envs: int, ids: np.ndarray, most: int
) -> np.ndarray:
    """How many steps of its episode led to each id's row since the last reward, up to `most`."""
    counts = np.zeros(len(ids), np.int64)
    for at in range(len(ids)):
        slot, held = ids[at] % len(marks), (ids[at] - oldest_id) // envs
        while counts[at] < min(most, held) and not (marks[slot] & FIRST or rewards[slot]):
            counts[at], slot = counts[at] + 1, _wrap(slot - envs, len(marks))
    return counts


@compiled
def still_offered(
    marks: np.ndarray, next_id: int, ids: np.ndarray, values: np.ndarray
) -> tuple[np.ndarray, np.ndarray]:
    """The slots of those ids that are transitions on offer, and the values that go with them."""
    slots, kept = np.empty(len(ids), np.int64), np.empty(len(ids))
    count = 0
    for at in range(len(ids)):
        if not np.isfinite(values[at]):
            raise ValueError("errors must be finite")
        if not 0 <= ids[at] < next_id:
            raise ValueError("unknown id: no such row was ever added")
        if ids[at] >= next_id - len(marks) and marks[ids[at] % len(marks)] & OFFERED:
            slots[count], kept[count] = ids[at] % len(marks), values[at]
            count += 1
    return slots[:count], kept[:count]


@compiled
def _mark_offered(marks: np.ndarray, envs: int, start: int, stop: int, on: bool) -> np.ndarray:
    changed = np.empty(max(stop - start, 0) * envs, np.int64)
    count = 0
    for row_id in range(start * envs, stop * envs):
        slot = row_id % len(marks)
        continues = _follows(marks[(slot + envs) % len(marks)])
        if (on and continues) or (not on and marks[slot] & OFFERED):
            marks[slot] ^= OFFERED
            changed[count] = slot
            count += 1
    return changed[:count]


class Ring:
    """Actions, rewards, marks and notes by slot, and which ticks hold transitions on offer."""

    _ARRAYS = ("actions", "rewards", "marks", "notes", "packed")
    _COUNTERS = ("oldest", "tick", "offer_start", "offer_stop", "offered", "games_ended")

    def __init__(self, rows: int, envs: int, notes: int, packed_bytes: int) -> None:
        self.rows, self.envs, self.slots = rows, envs, rows * envs
        self.actions = np.zeros(self.slots, np.int32)
        self.rewards = np.zeros(self.slots, np.float32)
        self.marks = np.zeros(self.slots, np.uint8)
        self.notes = np.zeros((self.slots, notes))
        self.packed = np.zeros((self.slots, packed_bytes), np.uint8)  # other actions, and extras
        self.tick = 0  # of the next row
        self.clear()

    def clear(self) -> None:
        self.marks[:] = 0
        self.finals: dict[int, bytes] = {}  # by slot
        self.oldest = self.offer_start = self.offer_stop = self.tick
        self.offered = 0
        self.games_ended = True  # the next row starts a game, whatever it says

    def offer_until(self, stop: int) -> np.ndarray:
        """Put the transitions of the ticks before `stop` on offer; return their slots."""
        slots = _mark_offered(self.marks, self.envs, self.offer_stop, stop, True)
        self.offer_stop = max(self.offer_stop, stop)
        self.offered += len(slots)
        return slots

    def withdraw_until(self, start: int) -> np.ndarray:
        slots = _mark_offered(self.marks, self.envs, self.offer_start, start, False)
        self.offer_start = start
        self.offered -= len(slots)
        return slots

    def slots_at(self, tick: int) -> np.ndarray:
        return np.arange(self.envs) + tick % self.rows * self.envs

    def newest_offered(self) -> int:
        for tick in range(self.offer_stop - 1, self.offer_start - 1, -1):
            slots = self.slots_at(tick)
            if len(offered := slots[self.marks[slots] & OFFERED > 0]):
                return int(offered[tick % len(offered)])  # the emulators take turns
        raise ValueError("the memory is empty")

    @property
    def used_slots(self) -> int:
        return min(self.tick * self.envs, self.slots)

    @property
    def nbytes(self) -> int:
        finals = sum(map(sys.getsizeof, self.finals.values()))
        return finals + sum(getattr(self, name).nbytes for name in self._ARRAYS)

    def get_state(self) -> State:
        arrays = {name: getattr(self, name)[: self.used_slots] for name in self._ARRAYS}
        arrays["final_slots"] = np.array(list(self.finals), np.int64)
        arrays["finals"] = np.frombuffer(b"".join(self.finals.values()), np.uint8)
        return arrays | {name: getattr(self, name) for name in self._COUNTERS}

    def set_state(self, state: State) -> None:
        for name in self._COUNTERS:
            setattr(self, name, state[name])
        is_in_order = 0 <= self.oldest <= min(self.offer_start, self.offer_stop + self.rows)
        if not (is_in_order and self.offer_stop <= self.tick <= self.oldest + self.rows):
            raise ValueError("its counts of rows disagree")
        for name in self._ARRAYS:
            getattr(self, name)[: self.used_slots] = state[name]
        if len(slots := state["final_slots"]):
            frames = state["finals"].reshape(len(slots), -1)
            self.finals = dict(zip(slots.tolist(), map(bytes, frames), strict=True))
        if len(self.offered_slots()) != self.offered:
            raise ValueError("its count of transitions is wrong")

    def offered_slots(self) -> np.ndarray:
        return np.flatnonzero(self.marks & OFFERED)
