"""From the keys that are held to an environment's action."""

from collections.abc import Set

import pygame

from agent.envs.actions import NOOP, buttons_in

_ARROWS = {
    "UP": (pygame.K_UP, "↑"),
    "DOWN": (pygame.K_DOWN, "↓"),
    "LEFT": (pygame.K_LEFT, "←"),
    "RIGHT": (pygame.K_RIGHT, "→"),
}
_BUTTON_KEYS = [(pygame.K_SPACE, "Space"), *((ord(key), key.upper()) for key in "xcvbnmasdfg")]


class Controls:
    """The keyboard's keys for an environment's actions."""

    def __init__(self, actions: list[str]) -> None:
        self._actions = actions
        self._parts = [buttons_in(name) for name in actions]
        used = dict.fromkeys(button for parts in self._parts for button in sorted(parts))
        self._keys = {name: key for name, key in _ARROWS.items() if name in used}
        self._is_joystick = bool(self._keys) or NOOP in actions
        self._keys |= dict(zip((n for n in used if n not in _ARROWS), _BUTTON_KEYS, strict=False))

    def legend(self) -> str:
        if self._is_joystick:
            return "   ·   ".join(f"{key} {name.lower()}" for name, (_, key) in self._keys.items())
        digits = f"0 to {min(len(self._actions), 10) - 1} choose an action"
        return f"{digits}   ·   ← first   ·   → last   ·   the game waits for a key"

    def action(self, held: Set[int]) -> int | None:
        """None if no key says anything, and the environment has no way to do nothing."""
        if self._is_joystick:
            wanted = {name for name, (key, _) in self._keys.items() if key in held}
            # The action that adds the fewest buttons, and then has the most of those held.
            scores = [(-len(parts - wanted), len(parts & wanted)) for parts in self._parts]
            return scores.index(max(scores))
        keys = {pygame.K_0 + action: action for action in range(min(len(self._actions), 10))}
        keys |= {pygame.K_LEFT: 0, pygame.K_RIGHT: len(self._actions) - 1}
        return next((action for key, action in keys.items() if key in held), None)
