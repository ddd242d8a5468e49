"""Console games, through stable-retro."""

import re
from typing import Any

from agent.core.errors import UserError, suggest

_SYSTEMS = (
    "Genesis|Sms|GameGear|SCD|32x|Saturn|Nes|Snes|GameBoy|GbColor|GbAdvance|N64|NintendoDs|"
    "PCEngine|Atari2600|Arcade"
)
_NAME = re.compile(rf"([\w+'!.-]+-(?:{_SYSTEMS}))(-v\d+)?", re.IGNORECASE)
_DIRECTIONS = ("LEFT", "RIGHT", "UP", "DOWN")
_MENU = ("START", "SELECT", "MODE", "PAUSE", "RESET", "RUN")
_MOST_BUTTONS = 3


def is_console(name: str) -> bool:
    return bool(_NAME.fullmatch(name))


def _library(name: str) -> Any:
    try:
        import stable_retro
    except ModuleNotFoundError:
        raise UserError(
            f'env={name} needs an extra: pip install ".[retro]", or scripts/setup retro'
        ) from None
    return stable_retro


def canonical_name(typed: str) -> str:
    games = _library(typed).data.list_games()
    for game in games:
        if typed.lower() in (game.lower(), re.sub(r"-v\d+$", "", game.lower())):
            return str(game)
    raise UserError(f"Unknown console game {typed}.{suggest(typed, games)}")


def make(name: str, **keywords: Any) -> Any:
    retro = _library(name)
    try:
        retro.data.get_romfile_path(name)
    except FileNotFoundError:
        raise UserError(
            f"The ROM of {name} is missing. Put your own copy in a folder, and import it with: "
            "python -m stable_retro.import FOLDER"
        ) from None
    return retro.make(name, **{"render_mode": "rgb_array"} | keywords)


def holds_one(env: Any) -> bool:
    return type(env.unwrapped).__name__ == "RetroEnv"


def combinations(buttons: list[str | None]) -> list[list[str]]:
    """No direction or one, with no button or one of the pad's first three. Two may go together."""
    directions = [[], *([each] for each in _DIRECTIONS if each in buttons)]
    main = [each for each in buttons if each and each not in (*_DIRECTIONS, *_MENU)]
    presses = [[], *([each] for each in main[:_MOST_BUTTONS]), *[main] * (len(main) == 2)]
    return [[*direction, *press] for press in presses for direction in directions]
