"""`eval`: whole games with a trained agent, perhaps in a window or into a video."""

from agent import config
from agent.cli.result import Result
from agent.config.overrides import read_command
from agent.training.signals import StopSignals
from agent.training.stored_agent import evaluate


def run(argv: list[str]) -> Result:
    asked = read_command(config.Eval, argv)
    with StopSignals() as signals:
        result = evaluate(asked, signals, quiet=asked.as_json)
    lines = [
        f"Scores: {' '.join(f'{each:g}' for each in result.scores) or 'no episode was finished'}"
    ]
    if result.mean is not None:
        lines.append(f"Mean: {result.mean:.2f}")
    if result.human_normalized is not None:
        lines.append(
            f"Human-normalised: {result.human_normalized:.0%} (random play 0%, a human 100%)"
        )
    lines += [f"Left unfinished at {score:g}" for score in result.unfinished]
    if result.video:
        lines.append(f"Wrote {result.video}")
    fields = {name: value for name, value in vars(result).items() if name != "video"}
    return Result(fields, "\n".join(lines), asked.as_json, signals.exit_status)
