"""Which column of a CSV file of steps holds what, as its header says."""

import logging
import re
from collections import Counter
from typing import NamedTuple

log = logging.getLogger(__name__)
# Each field's names, best first. A single letter counts only where no column has a better name.
_FIELDS = {
    "action": ("actions?|acts?", "a"),
    "reward": ("rewards?|rews?", "r"),
    "terminated": ("(is_)?(terminated|terminals?|terminations?|term)", "(is_)?(dones?|ended)", "d"),
    "truncated": ("(is_)?(truncated|truncations?|trunc|timeouts?)",),
    "first": ("(is_)?first|episode_starts?",),
}
_NEEDED = ("action", "reward", "terminated")
_BOOKKEEPING = re.compile(
    r"(episode|ep|step|row|run)(_?(id|index|number|no))?|id|timestep|timestamp|unnamed_\d+|index"
)
_NEXT = re.compile(r"^(next|new)_?|_(next|new|prime|tp1)(?=_|$)|(?<=[a-z\d])next$")
_NUMBERED = re.compile(r"(.*?)_?(\d+)")


class Columns(NamedTuple):
    """The places of a step's fields in a line."""

    observation: list[int]
    action: int
    reward: int
    terminated: int
    next_observation: list[int]
    width: int
    truncated: int | None = None
    first: int | None = None
    done_when_truncated: bool = False  # whether `terminated` is set for both kinds of ending


def by_position(size: int) -> Columns:
    """MyCaffe's layout, for a file with no header and observations of `size` numbers."""
    after = list(range(size + 3, 2 * size + 3))
    return Columns(list(range(size)), size, size + 1, size + 2, after, 2 * size + 3)


def _plain(name: str) -> str:
    """`Next obs[0]` -> `next_obs_0`; `s'` -> `s_prime`."""
    return re.sub(r"[\W_]+", "_", name.lower().replace("'", "_prime_")).strip("_")


def is_header(cells: list[str]) -> bool:
    names = list(map(_plain, cells))
    known = [
        field
        for field, patterns in _FIELDS.items()
        if any(re.fullmatch(pattern, name) for pattern in patterns for name in names)
    ]
    return len(cells) >= by_position(1).width and set(known) >= set(_NEEDED)


def from_header(header: list[str], size: int | None) -> Columns:
    """`size` is the numbers in an observation, if it is known. Raises ValueError where in doubt."""
    names = list(map(_plain, header))
    if _says_nothing(names):
        return by_position(size or (len(names) - 3) // 2)
    pairs = _pairs(names)
    free = [at for at in range(len(names)) if at not in {*pairs, *pairs.values()}]
    found = {field: _find(field, header, free) for field in _FIELDS}
    if missing := [field for field in _NEEDED if found[field] is None]:
        raise ValueError(
            f"the header does not say which column is {' and which is '.join(missing)}. "
            "Give each of action, reward and terminated that name"
        )
    others = [at for at in free if at not in found.values()]
    others = [at for at in others if not _BOOKKEEPING.fullmatch(names[at])]
    if pairs and size is None and others and not any(_NEXT.search(names[at]) for at in others):
        text = "Warning: the agent sees only columns with a next_ partner, and so not %s."
        log.warning(text, ", ".join(header[at] for at in others))
        others = []
    if pairs and (len(pairs) == size or not others):
        before = _in_order(list(pairs), names)
        after = [pairs[at] for at in before]
    else:
        marks = [at for field in _NEEDED if (at := found[field]) is not None]
        before, after = _sides(sorted([*others, *pairs, *pairs.values()]), names, marks)
    if len(before) != len(after) or not before or size not in (None, len(before)):
        needed = f"{size} of each" if size else "the same for both"
        raise ValueError(
            f"the header has {_listed(before, header)} for the observation and "
            f"{_listed(after, header)} for the next one, and {needed} are needed. "
            "Name them as in x and next_x"
        )
    action, reward, terminated = (found[field] or 0 for field in _NEEDED)
    is_done = not re.fullmatch(_FIELDS["terminated"][0], names[terminated])
    optional = found["truncated"], found["first"]
    return Columns(before, action, reward, terminated, after, len(names), *optional, is_done)


def _says_nothing(names: list[str]) -> bool:
    """Whether the columns are only counted, as in `0,1,2` and `V1,V2,V3`."""
    numbered = [_NUMBERED.fullmatch(name) for name in names]
    stems = {each[1] if each else None for each in numbered}
    return len(stems) == 1 and None not in stems


def _pairs(names: list[str]) -> dict[int, int]:
    """From each column such as `x` to its `next_x`."""
    places, counts, pairs = {name: at for at, name in enumerate(names)}, Counter(names), {}
    for at, name in enumerate(names):
        bare = _NEXT.sub("", name, count=1)
        if bare != name and bare in places and not re.fullmatch(_FIELDS["action"][0], bare):
            if counts[name] + counts[bare] > 2:
                raise ValueError(f"the header has {bare} or {name} more than once")
            pairs[places[bare]] = at
    return dict(sorted(pairs.items()))


def _find(field: str, header: list[str], free: list[int]) -> int | None:
    for pattern in _FIELDS[field]:
        matches = [at for at in free if re.fullmatch(pattern, _plain(header[at]))]
        if len(matches) > 1:
            raise ValueError(
                f"both {header[matches[0]]} and {header[matches[1]]} may be the {field}"
            )
        if matches:
            return matches[0]
    return None


def _sides(columns: list[int], names: list[str], marks: list[int]) -> tuple[list[int], list[int]]:
    """Where names do not pair up: by the word `next`, or else by their side of the step."""
    after = [at for at in columns if _NEXT.search(names[at])]
    after = after or [at for at in columns if at > max(marks)]
    before = [at for at in columns if at not in after]
    return _in_order(before, names), _in_order(after, names)


def _in_order(columns: list[int], names: list[str]) -> list[int]:
    """By number, if all are like `obs_0`. A sorted header has `obs_10` before `obs_2`."""
    if not _says_nothing([names[at] for at in columns]):
        return columns
    return sorted(columns, key=lambda at: int(re.findall(r"\d+", names[at])[-1]))


def _listed(columns: list[int], header: list[str]) -> str:
    shown = ", ".join(header[at] for at in columns[:8]) + (", …" if columns[8:] else "")
    return f"{len(columns)} columns ({shown})" if columns else "no column"
