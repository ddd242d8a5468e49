"""The ring of rows, less their frames, and the compiled walks along it.

A time step is one `add` to all environments. A row's id is `time_step * envs + emulator`, and its
slot is its id modulo the number of slots. A transition is valid while all of its frames are held.
"""

import sys
from typing import ClassVar, TypeVar

import numpy as np

from agent.core.jit import compiled
from agent.core.state import State

Flags = TypeVar("Flags", int, np.ndarray)
FIRST, TERMINAL, VALID = 1, 2, 4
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
    """An `add`'s actions, rewards and flags as stored, with zeros for what a first row ignores."""
    if not len(action) == len(reward) == len(first) == len(terminal) == envs:
        raise ValueError("action, reward, first and terminal must have one entry per emulator")
    actions, rewards = np.zeros(envs, np.int32), np.zeros(envs, np.float32)
    flags = np.full(envs, FIRST, np.uint8)
    for env in range(envs):
        if not first[env] or terminal[env]:
            actions[env], rewards[env] = action[env], reward[env]
            if actions[env] != action[env] or not np.isfinite(rewards[env]):
                raise ValueError("action and reward must be finite, and fit in 32 bits")
            if not all_first:
                flags[env] = FIRST | ENDING if first[env] else 0
                if terminal[env]:
                    flags[env] |= TERMINAL
    return actions, rewards, flags


@compiled
def _wrap(slot: int, slots: int) -> int:
    """`slot % slots` for at most one turn of the ring, without the cost of a division."""
    return slot + slots if slot < 0 else slot - slots if slot >= slots else slot


@compiled
def follows(flags: Flags) -> Flags:
    """Whether a row's action was taken from the row before it."""
    return (flags & FIRST == 0) | (flags & ENDING != 0)


@compiled
def _trace_stack(flags: np.ndarray, envs: int, slot: int, out: np.ndarray) -> None:
    for back in range(len(out) - 1, -1, -1):
        out[back] = slot
        if slot >= 0:
            slot = -1 if flags[slot] & FIRST else _wrap(slot - envs, len(flags))


@compiled
def trace_stacks(flags: np.ndarray, envs: int, slots: np.ndarray, stack: int) -> np.ndarray:
    """The frame slots of the stack that ends at each slot; -1 before a game's first frame."""
    traced = np.empty((len(slots), stack), np.int64)
    for at in range(len(slots)):
        _trace_stack(flags, envs, slots[at], traced[at])
    return traced


@compiled
def trace_transitions(
    flags: np.ndarray,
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
        out_id[at] = next_id - 1 - (next_id - 1 - last) % len(flags)
        out_action[at] = actions[_wrap(last + envs, len(flags))]
        total, discount = 0.0, 1.0
        for _ in range(min(n_step, (next_id - 1 - out_id[at]) // envs)):
            following = _wrap(last + envs, len(flags))
            if not follows(flags[following]):
                break
            last = following
            reward = np.float64(rewards[last])
            if clip:
                reward = np.sign(reward) * (np.sqrt(abs(reward)) if soft else min(abs(reward), 1))
            total += discount * reward
            discount *= gamma
            if flags[last] & TERMINAL:
                discount = 0.0
            if flags[last] & (TERMINAL | ENDING):
                break
        out_reward[at], out_discount[at] = total, discount
        _trace_stack(flags, envs, slots[at], traced[0, at])
        if flags[last] & FINAL:
            _trace_stack(flags, envs, _wrap(last - envs, len(flags)), traced[1, at, :-1])
            traced[1, at, -1], finals[count] = last, at
            count += 1
        else:
            _trace_stack(flags, envs, last, traced[1, at])
    return traced, finals[:count]


@compiled
def steps_ahead(
    flags: np.ndarray, next_id: int, envs: int, ids: np.ndarray, most: int
) -> np.ndarray:
    """How many steps of its episode follow each id's row, up to `most`."""
    counts = np.zeros(len(ids), np.int64)
    for at in range(len(ids)):
        for row_id in range(ids[at] + envs, min(ids[at] + (most + 1) * envs, next_id), envs):
            flag = flags[row_id % len(flags)]
            if follows(flag):
                counts[at] += 1
            if flag & FIRST:
                break
    return counts


@compiled
def steps_unrewarded(
    flags: np.ndarray, rewards: np.ndarray, oldest_id: int, envs: int, ids: np.ndarray, most: int
) -> np.ndarray:
    """How many steps of its episode led to each id's row since the last reward, up to `most`."""
    counts = np.zeros(len(ids), np.int64)
    for at in range(len(ids)):
        slot, held = ids[at] % len(flags), (ids[at] - oldest_id) // envs
        while counts[at] < min(most, held) and not (flags[slot] & FIRST or rewards[slot]):
            counts[at], slot = counts[at] + 1, _wrap(slot - envs, len(flags))
    return counts


@compiled
def gains_before_pause(
    flags: np.ndarray, rewards: np.ndarray, oldest_id: int, envs: int, ids: np.ndarray, steps: int
) -> np.ndarray:
    """For each id that is `steps` or more past its last reward, the gains in `steps` up to that."""
    pauses = steps_unrewarded(flags, rewards, oldest_id, envs, ids, len(flags))
    gains = np.zeros(len(ids), np.int64)
    for at in np.flatnonzero(pauses >= steps):
        last_paid = ids[at] - pauses[at] * envs
        for row in range(last_paid, max(last_paid - steps * envs, oldest_id - 1), -envs):
            if flags[row % len(flags)] & FIRST:
                break
            if rewards[row % len(flags)] > 0:
                gains[at] += 1
    return gains


@compiled
def still_valid(
    flags: np.ndarray, next_id: int, ids: np.ndarray, values: np.ndarray
) -> tuple[np.ndarray, np.ndarray]:
    """The slots of those ids that are valid transitions, and the values that go with them."""
    slots, kept = np.empty(len(ids), np.int64), np.empty(len(ids))
    count = 0
    for at in range(len(ids)):
        if not np.isfinite(values[at]):
            raise ValueError("errors must be finite")
        if not 0 <= ids[at] < next_id:
            raise ValueError("unknown id: no such row was ever added")
        if ids[at] >= next_id - len(flags) and flags[ids[at] % len(flags)] & VALID:
            slots[count], kept[count] = ids[at] % len(flags), values[at]
            count += 1
    return slots[:count], kept[:count]


@compiled
def _flag_valid(flags: np.ndarray, envs: int, start: int, stop: int, on: bool) -> np.ndarray:
    changed = np.empty(max(stop - start, 0) * envs, np.int64)
    count = 0
    for row_id in range(start * envs, stop * envs):
        slot = row_id % len(flags)
        continues = follows(flags[(slot + envs) % len(flags)])
        if (on and continues) or (not on and flags[slot] & VALID):
            flags[slot] ^= VALID
            changed[count] = slot
            count += 1
    return changed[:count]


class Ring:
    """Actions, rewards, flags and notes by slot, and which time steps hold valid transitions."""

    # From the name under which each is saved to its attribute.
    _ARRAYS: ClassVar = {name: name for name in ("actions", "rewards", "notes", "packed")}
    _ARRAYS["marks"] = "flags"
    _COUNTERS: ClassVar = {
        "oldest": "oldest",
        "tick": "time_step",
        "offer_start": "valid_start",
        "offer_stop": "valid_stop",
        "offered": "valid",
        "games_ended": "games_ended",
    }

    def __init__(self, rows: int, envs: int, notes: int, packed_bytes: int) -> None:
        self.rows = rows
        self.envs = envs
        self.slots = rows * envs
        self.actions = np.zeros(self.slots, np.int32)
        self.rewards = np.zeros(self.slots, np.float32)
        self.flags = np.zeros(self.slots, np.uint8)
        self.notes = np.zeros((self.slots, notes))
        self.packed = np.zeros((self.slots, packed_bytes), np.uint8)  # other actions, and extras
        self.time_step = 0  # of the next row
        self.clear()

    def clear(self) -> None:
        self.flags[:] = 0
        self.finals: dict[int, bytes] = {}  # by slot
        self.oldest = self.valid_start = self.valid_stop = self.time_step
        self.valid = 0
        self.games_ended = True  # the next row starts a game, whatever it says

    def validate_until(self, stop: int) -> np.ndarray:
        """Make the transitions of the time steps before `stop` valid; return their slots."""
        slots = _flag_valid(self.flags, self.envs, self.valid_stop, stop, True)
        self.valid_stop = max(self.valid_stop, stop)
        self.valid += len(slots)
        return slots

    def invalidate_until(self, start: int) -> np.ndarray:
        slots = _flag_valid(self.flags, self.envs, self.valid_start, start, False)
        self.valid_start = start
        self.valid -= len(slots)
        return slots

    def slots_at(self, time_step: int) -> np.ndarray:
        return np.arange(self.envs) + time_step % self.rows * self.envs

    def slots_of(self, env: int, time_steps: range) -> np.ndarray:
        return np.arange(time_steps.start, time_steps.stop) % self.rows * self.envs + env

    @property
    def next_id(self) -> int:
        return self.time_step * self.envs

    def newest_valid(self) -> int:
        for time_step in range(self.valid_stop - 1, self.valid_start - 1, -1):
            slots = self.slots_at(time_step)
            if len(valid := slots[self.flags[slots] & VALID > 0]):
                return int(valid[time_step % len(valid)])  # the emulators take turns
        raise ValueError("the memory is empty")

    @property
    def used_slots(self) -> int:
        return min(self.time_step * self.envs, self.slots)

    @property
    def nbytes(self) -> int:
        finals = sum(map(sys.getsizeof, self.finals.values()))
        return finals + sum(getattr(self, name).nbytes for name in self._ARRAYS.values())

    def get_state(self) -> State:
        arrays = {key: getattr(self, name)[: self.used_slots] for key, name in self._ARRAYS.items()}
        arrays["final_slots"] = np.array(list(self.finals), np.int64)
        arrays["finals"] = np.frombuffer(b"".join(self.finals.values()), np.uint8)
        return arrays | {key: getattr(self, name) for key, name in self._COUNTERS.items()}

    def set_state(self, state: State) -> None:
        for key, name in self._COUNTERS.items():
            setattr(self, name, state[key])
        is_in_order = 0 <= self.oldest <= min(self.valid_start, self.valid_stop + self.rows)
        if not (is_in_order and self.valid_stop <= self.time_step <= self.oldest + self.rows):
            raise ValueError("its counts of rows disagree")
        for key, name in self._ARRAYS.items():
            getattr(self, name)[: self.used_slots] = state[key]
        if len(slots := state["final_slots"]):
            frames = state["finals"].reshape(len(slots), -1)
            self.finals = dict(zip(slots.tolist(), map(bytes, frames), strict=True))
        if len(self.valid_slots()) != self.valid:
            raise ValueError("its count of transitions is wrong")

    def valid_slots(self) -> np.ndarray:
        return np.flatnonzero(self.flags & VALID)
