"""The agent's choices, numbered from 0, and what the environment gets for each."""

import itertools
import math
import re
from collections.abc import Sequence
from dataclasses import dataclass, field
from typing import Any

import numpy as np
from gymnasium import spaces

from agent.core.errors import UserError, suggest

MOST_ACTIONS = 512
NOOP = "NOOP"
_JOYSTICK = re.compile("UP|DOWN|LEFT|RIGHT|FIRE")
Combinations = Sequence[Sequence[str]]


@dataclass(frozen=True)
class Choices:
    values: list[Any]  # a number for each, or for compound actions nested lists
    dtype: str = ""  # of compound actions
    counts: list[int] = field(default_factory=list)  # how many values each entry of one can have
    starts: list[int] = field(default_factory=list)  # and the least of them

    def value(self, action: int) -> Any:
        return np.array(self.values[action], self.dtype) if self.dtype else self.values[action]

    def allowed(self, mask: Any) -> np.ndarray | None:
        """Which choices a mask allows; None if it has no form that fits these actions."""
        entries = flat(mask)
        places = np.reshape(self.values, (len(self.values), -1)) - self.starts
        if len(entries) == sum(self.counts):  # each entry's values in turn
            return (entries[places + np.cumsum([0, *self.counts[:-1]])] != 0).all(1)
        if len(entries) == math.prod(self.counts):  # each combination
            return entries[np.ravel_multi_index(tuple(places.T), self.counts)] != 0
        if len(entries) == len(self.counts) and set(self.counts) == {2}:  # each button
            return np.all(places <= entries, axis=1)
        return None


def buttons_in(name: str) -> set[str]:
    """`UPFIRE` and `UP+FIRE` both hold UP and FIRE."""
    words = [] if name == NOOP else name.upper().split("+")
    return {b for w in words for b in ([w] if _JOYSTICK.sub("", w) else _JOYSTICK.findall(w))}


def buttons_of(combination: Sequence[str]) -> set[str]:
    return buttons_in("+".join(combination).upper() or NOOP)


def flat(mask: Any) -> np.ndarray:
    """A mask may have one part for each entry of the action."""
    return (
        np.concatenate([*map(np.ravel, mask)]) if isinstance(mask, tuple | list) else np.ravel(mask)
    )


def _listed(combination: Sequence[str]) -> str:
    return f"actions=[{','.join(combination)}]"


def pick(names: Sequence[str], wanted: Combinations, start: int = 0) -> list[int]:
    """The places among a Discrete space's actions of those that the user named or numbered."""
    held, places = [buttons_in(name) for name in names], []
    numbers = [str(start + at) for at in range(len(names))]
    for combination in wanted:
        if len(combination) == 1 and combination[0] in numbers:
            places.append(numbers.index(combination[0]))
        elif (buttons := buttons_of(combination)) in held:
            places.append(held.index(buttons))
        else:
            raise UserError(f"{_listed(combination)} is no action. Choose from {', '.join(names)}.")
    return places if wanted else list(range(len(names)))


def _pressed(combination: Sequence[str], buttons: list[str]) -> list[int]:
    known = {str(at): at for at in range(len(buttons))}
    known |= {name.upper(): at for at, name in enumerate(buttons)}
    for word in combination:
        if word.upper() not in known:
            hint = suggest(word, buttons) or f" Choose from {', '.join(buttons)}."
            raise UserError(f"{_listed(combination)}: there is no button {word}.{hint}")
    places = [known[word.upper()] for word in combination]
    if len(set(places)) < len(places):
        raise UserError(f"{_listed(combination)} repeats a button. List those that are held down.")
    return [int(at in places) for at in range(len(buttons))]


def _entries(combination: Sequence[str], ranges: list[range]) -> list[int]:
    fits = (word in map(str, values) for word, values in zip(combination, ranges, strict=False))
    if len(combination) != len(ranges) or not all(fits):
        spans = ", ".join(f"{each[0]} to {each[-1]}" for each in ranges)
        raise UserError(f"{_listed(combination)} is no action. Give one value of each: {spans}.")
    return [int(word) for word in combination]


def choose(env: Any, wanted: Combinations) -> tuple[list[str], Choices]:
    """The names and values of the user's combinations, or else of all that there are."""
    space, bare = env.action_space, env.unwrapped
    if isinstance(space, spaces.Discrete):
        count, start = int(space.n), int(space.start)
        names = list(getattr(bare, "get_action_meanings", list)())
        names = names if len(names) == count else [f"action {start + at}" for at in range(count)]
        places = pick(names, wanted, start)
        return [names[at] for at in places], Choices(
            [start + at for at in places], "", [count], [start]
        )
    if not isinstance(space, spaces.MultiBinary | spaces.MultiDiscrete):
        kind = "continuous" if isinstance(space, spaces.Box) else "nested"
        switch = getattr(bare, "continuous", None) is True
        raise UserError(
            f"This environment has {kind} actions, {space}. DQN needs Discrete, MultiDiscrete or "
            f"MultiBinary ones.{' Add env_kwargs.continuous=false for its own.' * switch}"
        )
    if isinstance(space, spaces.MultiBinary):
        size, named = math.prod(space.shape), getattr(bare, "buttons", ())
        named = named if isinstance(named, list | tuple) and len(named) == size else [None] * size
        buttons = [
            name if isinstance(name, str) else f"button {at}" for at, name in enumerate(named)
        ]
        ranges, rows = [range(2)] * size, [_pressed(each, buttons) for each in wanted]
        example = (
            f"[[{named[0] or 0}],[{named[0] or 0},{named[-1] or size - 1}],[]], the buttons to hold"
        )
    else:
        ranges = list(map(range, space.start.flat, (space.start + space.nvec).flat))
        buttons, rows = [], [_entries(each, ranges) for each in wanted]
        example = str([[each[end] for each in ranges] for end in (0, -1)]).replace(" ", "")
    if (count := len(rows) or math.prod(map(len, ranges))) > MOST_ACTIONS:
        raise UserError(
            f"{space} has {count:,} combinations, and the limit is {MOST_ACTIONS}. "
            f"Choose those that matter, as in actions={example}."
        )
    rows = rows or [list(each) for each in itertools.product(*ranges)]
    names = [
        "+".join(itertools.compress(buttons, row)) or NOOP if buttons else str(row) for row in rows
    ]
    values = np.reshape(rows, (-1, *space.shape)).tolist()
    return names, Choices(
        values, str(space.dtype), [*map(len, ranges)], [each[0] for each in ranges]
    )
