"""Console games, through stable-retro."""

import re
from enum import Enum
from typing import Any

import gymnasium

from agent.core.errors import UserError, require_extra, suggest

_SYSTEMS = (
    "Genesis|Sms|GameGear|SCD|32x|Saturn|Nes|Snes|GameBoy|GbColor|GbAdvance|N64|NintendoDs|"
    "PCEngine|Atari2600|Arcade"
)
_NAME = re.compile(rf"([\w+'!.-]+-(?:{_SYSTEMS}))(-v\d+)?", re.IGNORECASE)
_DIRECTIONS = ("LEFT", "RIGHT", "UP", "DOWN")
_STARTS = ("START", "RUN", "RESET", "PAUSE")  # as each system calls that button
_MENU = (*_STARTS, "SELECT", "MODE")
_MOST_BUTTONS = 3


def is_console(name: str) -> bool:
    return bool(_NAME.fullmatch(name))


def _library(name: str) -> Any:
    require_extra("retro", f"env={name}", "stable_retro")
    import stable_retro

    return stable_retro


def canonical_name(typed: str) -> str:
    data = _library(typed).data
    games = data.list_games(data.Integrations.ALL)
    for game in games:
        if typed.lower() in (game.lower(), re.sub(r"-v\d+$", "", game.lower())):
            return str(game)
    raise UserError(f"Unknown console game {typed}.{suggest(typed, games)}")


def make(name: str, **keywords: Any) -> Any:
    retro = _library(name)
    enums = {"use_restricted_actions": retro.Actions, "obs_type": retro.Observations}
    enums["inttype"] = retro.data.Integrations
    keywords |= {
        key: _member(key, keywords[key], kind) for key, kind in enums.items() if key in keywords
    }
    where = keywords.get("inttype", retro.data.Integrations.DEFAULT)
    try:
        retro.data.get_romfile_path(name, where)
    except FileNotFoundError:
        raise UserError(
            f"The ROM of {name} is missing. Put your own copy in a folder, and import it with: "
            "python -m stable_retro.import FOLDER"
        ) from None
    if "state" in keywords:
        keywords["state"] = _state(retro, name, keywords["state"], where)
    return retro.make(name, **{"render_mode": "rgb_array"} | keywords)


def _member(key: str, value: object, kind: type[Enum]) -> Enum:
    """From its name, with or without that of its class, or from its number."""
    word = str(value).rpartition(".")[2].upper()
    for name, member in kind.__members__.items():
        if word in (name, str(member.value)):
            return member
    names = ", ".join(kind.__members__)
    raise UserError(f"env_kwargs.{key}={value} is unknown. Choose from {names}.")


def _state(retro: Any, name: str, value: object, where: Any) -> Any:
    file = f"{str(value).removesuffix('.state')}.state"
    if isinstance(value, str) and retro.data.get_file_path(name, file, where):
        return value
    try:
        return _member("state", value, retro.State)
    except UserError:
        states = ", ".join(retro.data.list_states(name, where))
        raise UserError(
            f"env_kwargs.state={value}: {name} has no such state. "
            f"Choose from {states}, or null for its title screen."
        ) from None


def holds_one(env: gymnasium.Env[Any, Any]) -> bool:
    return type(env.unwrapped).__name__ == "RetroEnv"


def usual_actions(env: Any) -> list[list[str]]:
    """No direction or one, with no button or one of the pad's first three. Two may go together.

    Empty where the environment's actions are not its buttons, so that all of them are taken.
    """
    if not isinstance(env.action_space, gymnasium.spaces.MultiBinary):
        return []
    if (players := env.unwrapped.players) > 1:
        raise UserError(
            f"env_kwargs.players={players}: the agent cannot play several pads. Leave the key out."
        )
    buttons = env.get_wrapper_attr("buttons")
    directions = [[], *([each] for each in _DIRECTIONS if each in buttons)]
    main = [each for each in buttons if each and each not in (*_DIRECTIONS, *_MENU)]
    presses = [[], *([each] for each in main[:_MOST_BUTTONS])]
    if len(main) == 2:
        presses.append(main)
    usual = [[*direction, *press] for press in presses for direction in directions]
    if env.unwrapped.initial_state is None:  # it starts at its title screen
        usual += [[each] for each in _STARTS if each in buttons][:1]
    return usual


def let_start_through(env: Any, chosen: list[str]) -> None:
    """By default stable-retro drops the buttons of the menu, though they are among the actions."""
    bare, kinds = env.unwrapped, type(env.unwrapped.use_restricted_actions)
    presses_menu = any(button in _MENU for name in chosen for button in name.split("+"))
    if presses_menu and bare.use_restricted_actions.name == "FILTERED":
        bare.use_restricted_actions = kinds["ALL"]
