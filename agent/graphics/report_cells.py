"""A study's numbers and remarks as text, the same in each of the report's forms."""

from agent.envs.atari import GAMES
from agent.graphics.report_fields import Configuration, Game, Step, Study
from agent.graphics.report_figure import AGGREGATES

Rows = list[list[str]]


def number(value: float) -> str:
    decimals = 0 if abs(value) >= 1000 else 1 if abs(value) >= 10 else 2
    return f"{value:,.{decimals}f}"


def score(entry: Game | None) -> str:
    """A game's mean over seeds, with their standard deviation."""
    if entry is None:
        return "-"
    spread = "" if entry["std"] is None else f" ± {number(entry['std'])}"
    return number(entry["mean"]) + spread


def estimate(
    value: float | None, interval: list[float] | None, scale: float = 1, decimals: int = 1
) -> str:
    """An interval with no width only says that the runs were too few to vary."""
    if value is None:
        return "-"
    value_text, *ends = (f"{scale * each:.{decimals}f}" for each in (value, *(interval or ())))
    return f"{value_text} [{ends[0]}, {ends[1]}]" if len(set(ends)) > 1 else value_text


def remark(game: str, entry: Game) -> str:
    """Outside Atari, an episode that lasts to its limit is nothing odd."""
    counts = {"were cut short": entry["cut"]}
    if game in GAMES:
        counts["met the frame limit"] = entry["met_limit"]
    return "; ".join(
        f"{n} of {entry['episodes']} episodes {text}" for text, n in counts.items() if n
    )


def aggregates(configurations: list[Configuration]) -> dict[str, list[str]]:
    """Each aggregate that any of them has, with a cell for each of them, in percent of human."""
    every, found = [each["overall"] for each in configurations], {}
    for name, title in AGGREGATES.items():
        ends = [(each["intervals"] or {}).get(name) for each in every]
        found[title] = [estimate(e[name], end, 100) for e, end in zip(every, ends, strict=True)]
    found["Atari-5"] = [estimate(each["atari5"], each["atari5_interval"]) for each in every]
    found["Atari-5 validation"] = [
        estimate(each["atari5_validation"], each["atari5_validation_interval"]) for each in every
    ]
    return {title: cells for title, cells in found.items() if set(cells) != {"-"}}


def protocols(study: Study) -> list[str]:
    """How the runs were evaluated. Where that differs, each way names its games."""
    by_rules: dict[str, dict[str, None]] = {}
    for each in study["configurations"]:
        for game, entry in each["games"].items():
            rules = ", ".join(f"{key}={value}" for key, value in entry["protocol"].items())
            by_rules.setdefault(rules, {})[game] = None
    if len(by_rules) == 1:
        return [rules for rules in by_rules if rules]
    return [f"{rules} ({', '.join(games)})" for rules, games in by_rules.items()]


def shared(study: Study) -> str:
    return f"All runs have {study['shared']}." if study["shared"] else ""


def effect_rows(study: Study) -> Rows:
    """With a header. Empty if no key varies."""
    rows = [
        [key, f"{step['from']} to {step['to']}", _ratio(step), str(step["runs"]), _verdict(step)]
        for key, effect in study["effects"].items()
        for step in effect["values"]
    ]
    return [["Key", "Change", "Times the score", "Runs", "Verdict"], *rows] if rows else []


def _ratio(effect: Step) -> str:
    return estimate(effect["ratio"], effect["interval"], decimals=2)


def _verdict(effect: Step) -> str:
    if effect["ratio"] is None:
        return "changed only with other keys or games"
    if effect["interval"] is None:
        return "too few runs"
    low, high = effect["interval"]
    return "helps" if low > 1 else "hurts" if high < 1 else "undecided"
