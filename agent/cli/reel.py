"""`reel`: the agent at several ages, side by side in one video."""

from agent import config
from agent.cli.result import Result
from agent.config.overrides import read_command
from agent.core import files
from agent.core.waiting import waiting
from agent.training.signals import StopSignals
from agent.training.stored_agent import open_agent


def run(argv: list[str]) -> Result:
    asked = read_command(config.Reel, argv)
    path, newest = files.output_path(asked.to, "to", (".mp4", ".gif")), open_agent(asked)

    from agent.showing import reel

    with StopSignals() as signals, waiting("Recording"):
        ages = reel.record(
            reel.choose_ages(newest, asked.ages), asked, path, signals.stop_requested
        )
    lines = [f"{age['step']:>12,} steps  score {age['score']:g}" for age in ages]
    text = "\n".join([*lines, f"Wrote {path}"])
    return Result({"to": str(path), "ages": ages}, text, asked.as_json, signals.exit_status)
