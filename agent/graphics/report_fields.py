"""The report's JSON fields, as `study.summary` fills them. docs/studies.md says what they mean."""

from typing import Literal, TypedDict

from agent.config.keys import Values

Interval = list[float]  # its two ends
Aggregate = Literal["mean", "median", "iqm", "optimality_gap"]


class Curve(TypedDict):
    steps: list[float]
    minutes: list[float]
    mean: list[float]
    intervals: list[Interval]
    scores: list[list[float]]  # by seed, and then by evaluation


class Game(TypedDict):
    runs: int
    mean: float
    std: float | None
    scores: list[float]
    human_normalized: float | None
    episodes: int
    cut: int
    met_limit: int
    protocol: Values
    curve: Curve


class Overall(TypedDict):
    """Over the games that have a human score. With none, all but `games` are None."""

    mean: float | None
    median: float | None
    iqm: float | None
    optimality_gap: float | None
    interval: Interval | None
    intervals: dict[Aggregate, Interval] | None
    games: int
    atari5: float | None
    atari5_interval: Interval | None
    atari5_validation: float | None
    atari5_validation_interval: Interval | None


class Efficiency(TypedDict):
    steps: list[float]
    iqm: list[float]
    intervals: list[Interval]


class Profile(TypedDict):
    thresholds: list[float]
    shares: list[float]
    intervals: list[Interval]


class Published(TypedDict):
    name: str
    steps: int
    source: str
    games: dict[str, float]
    atari5: float | None
    overall: dict[Aggregate, float]


class Configuration(TypedDict):
    name: str
    protocol: Values
    games: dict[str, Game]
    overall: Overall
    efficiency: Efficiency | None
    published: list[Published]
    published_earlier: list[Published]
    profile: Profile | None


class Improvement(TypedDict):
    of: str
    over: str
    probability: float
    interval: Interval
    games: int
    decided: bool
    more_seeds: int | None


# `from` is a word of Python's, so this cannot be a class.
Step = TypedDict(
    "Step",
    {"from": object, "to": object, "ratio": float | None, "interval": Interval | None, "runs": int},
)


class Effect(Step):
    """The step to a key's last value, and those to all of its values."""

    values: list[Step]


class LeftOut(TypedDict):
    run: str
    reason: str


class Study(TypedDict):
    configurations: list[Configuration]
    shared: str
    improvement: list[Improvement]
    effects: dict[str, Effect]
    left_out: list[LeftOut]
    cautions: list[str]
