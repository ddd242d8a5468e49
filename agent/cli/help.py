"""The text of --help."""

from agent.core import files
from agent.core.shell import program

COMMANDS = {
    "train": "learn a game, or resume a run; with -m, a sweep of runs",
    "eval": "play whole episodes with a trained agent, in a window or into a video",
    "play": "play by keyboard, alone or beside an agent",
    "reel": "the agent at several ages, side by side in one video",
    "runs": "list your runs",
    "inspect": "show what a snapshot or a .sqlite holds; plot a run",
    "export": "write a memory as SQLite, CSV or for Minari; an agent as .zip, ONNX or for a hub",
    "report": "compare the runs of a study, in a table, a figure or a web page",
    "games": "list the Atari games",
}

_FLAGS = """\
Flags
  COMMAND --help    every key of that command. Counts may be 1e6, 1_000_000 or 1M
  -m, --multirun    train once for each value of key=a,b,c
  --cfg job         print train's resolved configuration, and write nothing
  --config-dir DIR  your own recipe/, network/, loss/, optimizer/ and sweep/ groups
  --version"""

_EXAMPLES = (
    "eval checkpoint=pretrained/Pong",
    "train env=Breakout watch=true",
    "train env=Pong recipe=rainbow steps=10M device=cuda",
    "train resume=latest steps=2M",
    "eval video=game.mp4",
    "train -m env=Pong,Boxing seed=1,2 run=study",
    "report runs=study to=report.html",
)


def text(command: str) -> str:
    if command not in COMMANDS:
        return _overview()
    from agent import config
    from agent.config import reference

    keys = reference.as_text(getattr(config, command.title(), config.Command))
    return f"Usage: {program()} {command} key=value ...\n\n{COMMANDS[command]}\n\n{keys}"


def _overview() -> str:
    recipes = {
        path.stem: path.read_text("utf-8")
        .splitlines()[1]
        .lstrip("# ")  # the line after Hydra's header
        for path in sorted(files.shipped("configs").glob("recipe/*.yaml"))
    }
    return "\n\n".join(
        [
            f"Usage: {program()} COMMAND key=value ...",
            "Commands" + "".join(f"\n  {name:9}{what}" for name, what in COMMANDS.items()),
            "Recipes" + "".join(f"\n  {name:16}{what}" for name, what in recipes.items()),
            _FLAGS,
            "Examples" + "".join(f"\n  {program()} {example}" for example in _EXAMPLES),
        ]
    )
