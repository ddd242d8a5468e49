"""From the keys that are held to an environment's action."""

from collections.abc import Set

import pygame

_JOYSTICK = {
    "UP": pygame.K_UP,
    "DOWN": pygame.K_DOWN,
    "LEFT": pygame.K_LEFT,
    "RIGHT": pygame.K_RIGHT,
    "FIRE": pygame.K_SPACE,
}
_SYMBOLS = {"UP": "↑", "DOWN": "↓", "LEFT": "←", "RIGHT": "→", "FIRE": "Space"}


class Controls:
    def __init__(self, actions: list[str]) -> None:
        self._actions = actions
        self._parts = [{part for part in _JOYSTICK if part in name} for name in actions]
        self._is_joystick = any(self._parts)

    def legend(self) -> str:
        if self._is_joystick:
            used = set().union(*self._parts)
            return "   ·   ".join(
                f"{key} {part.lower()}" for part, key in _SYMBOLS.items() if part in used
            )
        digits = f"0 to {min(len(self._actions), 10) - 1} choose an action"
        return f"{digits}   ·   ← first   ·   → last   ·   the game waits for a key"

    def action(self, held: Set[int]) -> int | None:
        """None if no key says anything, and the environment has no way to do nothing."""
        if self._is_joystick:
            wanted = {part for part, key in _JOYSTICK.items() if key in held}
            scores = [len(parts & wanted) - 9 * len(parts - wanted) for parts in self._parts]
            return scores.index(max(scores))
        keys = {pygame.K_0 + action: action for action in range(min(len(self._actions), 10))}
        keys |= {pygame.K_LEFT: 0, pygame.K_RIGHT: len(self._actions) - 1}
        return next((action for key, action in keys.items() if key in held), None)
