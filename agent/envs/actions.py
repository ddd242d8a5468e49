"""From an action space, and the combinations that the user listed, to the agent's choices."""

import itertools
import math
import re
from collections.abc import Sequence

import numpy as np
from gymnasium import spaces

from agent.core.errors import UserError, suggest
from agent.envs.choices import Choices, Space, describe

MOST_ACTIONS = 512
NOOP = "NOOP"
_JOYSTICK = re.compile("UP|DOWN|LEFT|RIGHT|FIRE")
Combinations = Sequence[Sequence[str]]


def buttons_in(name: str) -> set[str]:
    """`UPFIRE` and `UP+FIRE` both hold UP and FIRE."""
    words = [] if name == NOOP else name.upper().split("+")
    return {b for w in words for b in ([w] if _JOYSTICK.sub("", w) else _JOYSTICK.findall(w))}


def buttons_of(combination: Sequence[str]) -> set[str]:
    return buttons_in("+".join(combination).upper() or NOOP)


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


def choose(space: Space, wanted: Combinations, env: object = None) -> tuple[list[str], Choices]:
    """The names and values of the user's combinations, or else of all that there are.

    The bare `env`, if there is one, may name its actions or its buttons.
    """
    ranges = ranges_of(space, env)
    counts, starts = [*map(len, ranges)], [each[0] for each in ranges]
    if isinstance(space, spaces.Discrete):
        names = list(getattr(env, "get_action_meanings", list)())
        if len(names) != counts[0]:
            names = [f"action {value}" for value in ranges[0]]
        places = pick(names, wanted, starts[0])
        values = [ranges[0][at] for at in places]
        return [names[at] for at in places], Choices(values, "", counts, starts)
    if isinstance(space, spaces.MultiBinary):
        names, rows = _button_combinations(space, wanted, getattr(env, "buttons", ()))
    else:
        example = str([[each[end] for each in ranges] for end in (0, -1)]).replace(" ", "")
        rows = _combinations(space, ranges, [_entries(each, ranges) for each in wanted], example)
        names = list(map(str, rows))
    if isinstance(space, spaces.Dict | spaces.Tuple):
        return names, Choices(rows, "", counts, starts, describe(space))
    values = np.reshape(rows, (-1, *(space.shape or ()))).tolist()
    return names, Choices(values, str(space.dtype), counts, starts)


def ranges_of(space: Space, env: object = None, name: str = "") -> list[range]:
    """The values of each entry of an action. `name` is that of a part of a Dict or Tuple."""
    if isinstance(space, spaces.Dict | spaces.Tuple) and len(space):
        parts = space.items() if isinstance(space, spaces.Dict) else enumerate(space)
        prefix = f"{name}." if name else ""
        return [each for key, part in parts for each in ranges_of(part, env, f"{prefix}{key}")]
    if isinstance(space, spaces.Discrete):
        return [range(space.start, space.start + space.n)]
    if isinstance(space, spaces.MultiDiscrete):
        return list(map(range, space.start.flat, (space.start + space.nvec).flat))
    if isinstance(space, spaces.MultiBinary):
        return [range(2)] * math.prod(space.shape)
    kind = "continuous" if isinstance(space, spaces.Box) else "unsupported"
    has = f"The action's part {name} is {kind}" if name else f"This environment has {kind} actions"
    message = (
        f"{has}, {space}. DQN needs Discrete, MultiDiscrete or MultiBinary ones, "
        "or a Dict or Tuple of those."
    )
    if getattr(env, "continuous", None) is True:
        message += " Add env_kwargs.continuous=false for its own."
    raise UserError(message)


def _button_combinations(
    space: spaces.MultiBinary, wanted: Combinations, named: object
) -> tuple[list[str], list[list[int]]]:
    size = math.prod(space.shape)
    if not (isinstance(named, list | tuple) and len(named) == size):
        named = [None] * size
    buttons = [name if isinstance(name, str) else f"button {at}" for at, name in enumerate(named)]
    first, last = named[0] or 0, named[-1] or size - 1
    example = f"[[{first}],[{first},{last}],[]], the buttons to hold"
    listed = [_pressed(each, buttons) for each in wanted]
    rows = _combinations(space, [range(2)] * size, listed, example)
    return ["+".join(itertools.compress(buttons, row)) or NOOP for row in rows], rows


def _combinations(
    space: Space, ranges: list[range], listed: list[list[int]], example: str
) -> list[list[int]]:
    if (count := len(listed) or math.prod(map(len, ranges))) > MOST_ACTIONS:
        raise UserError(
            f"{space} has {count:,} combinations, and the limit is {MOST_ACTIONS}. "
            f"Choose those that matter, as in actions={example}."
        )
    return listed or [list(each) for each in itertools.product(*ranges)]
