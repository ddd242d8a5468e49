"""`eval`: whole games with a trained agent, perhaps in a window or into a video."""

import dataclasses

from agent import config
from agent.cli.result import Result
from agent.config.overrides import read_command
from agent.training.signals import StopSignals
from agent.training.stored_agent import evaluate


def run(argv: list[str]) -> Result:
    asked = read_command(config.Eval, argv)
    with StopSignals() as signals:
        result = evaluate(asked, signals, quiet=asked.as_json)
    lines = [f"Scores: {' '.join(f'{each:g}' for each in result.scores) or 'no game was finished'}"]
    if result.mean is not None:
        counts = {"cut short by your settings": result.cut, "at the limit": result.met_limit}
        notes = "".join(f" ({count} {text})" for text, count in counts.items() if count)
        lines.append(f"Mean: {result.mean:.2f}{notes}")
    if result.human_normalized is not None:
        lines.append(f"Human-normalised: {result.human_normalized:.3f}")
    lines += [f"Left unfinished at {score:g}" for score in result.unfinished]
    return Result(dataclasses.asdict(result), "\n".join(lines), asked.as_json, signals.exit_status)
