"""`games`: the Atari games that can be played."""

from agent import config
from agent.cli.result import Result
from agent.config.overrides import read_command
from agent.envs.atari import GAMES


def run(argv: list[str]) -> Result:
    settings = read_command(config.Command, argv)
    return Result({"games": GAMES}, "\n".join(GAMES), settings.as_json)
