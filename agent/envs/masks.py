"""Where an environment says which actions are allowed, in each library's way."""

from collections.abc import Mapping
from typing import Any

import numpy as np

from agent.envs.choices import Choices, flat
from agent.envs.making import GymnasiumEnv

INFO, METHOD = "info.action_mask", "env.action_masks"
# Gymnasium and PettingZoo; RLlib and PettingZoo; Tianshou; Stable-Baselines3's MaskablePPO.
_SOURCES = (INFO, "observation.action_mask", "observation.mask", "info.mask", METHOD)


def read(source: str, observation: object, info: object, env: GymnasiumEnv | None = None) -> Any:
    """None if there is none. Away from its environment, a method's mask comes in `info`."""
    if source == METHOD and env is None:
        source = INFO
    place, _, name = source.partition(".")
    if place == "env" and env is not None:
        found = env.get_wrapper_attr(name) if env.has_wrapper_attr(name) else None
        return found() if callable(found) else found
    holder = info if place == "info" else observation
    return holder.get(name) if isinstance(holder, Mapping) else None


def find(
    env: GymnasiumEnv | None, choices: Choices, observation: object, info: object
) -> str | None:
    for source in _SOURCES:
        if (mask := read(source, observation, info, env)) is None:
            continue
        if source == INFO or (
            np.isin(flat(mask), (0, 1)).all() and choices.allowed(mask) is not None
        ):
            return source
    return None


def allowed(choices: Choices, mask: Any) -> np.ndarray | None:
    if mask is None:
        return None
    if (found := choices.allowed(mask)) is None:
        raise ValueError(f"action_mask has {len(flat(mask))} entries, not {sum(choices.counts)}")
    return found
