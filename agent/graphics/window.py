"""The window: real-time pacing and the keys."""

import time
from collections.abc import Callable

import numpy as np
import pygame

from agent.graphics.display import Display
from agent.graphics.frame_info import FrameInfo
from agent.graphics.picture import Picture

_SPEEDS = (0.125, 0.25, 0.5, 1, 2, 4, 8, 16)
_FASTER = (pygame.K_UP, pygame.K_PLUS, pygame.K_EQUALS, pygame.K_KP_PLUS)
_SLOWER = (pygame.K_DOWN, pygame.K_MINUS, pygame.K_KP_MINUS)
_REFRESH_SECONDS = 1 / 60


class Window:
    """Shows each step's picture at the game's speed, and takes the viewer's keys."""

    def __init__(self, picture: Picture, stop: Callable[[], bool]) -> None:
        self._display = Display()
        self._picture = picture
        self._stop = stop
        self._speed = _SPEEDS.index(1)
        self._paused = self._stepping = self._closed = False
        self._drawn_at = 0.0
        self._pixels = True

    def present(self, frame: FrameInfo) -> bool:
        """Show one agent step at the chosen speed. False once the user has quit."""
        self._stepping = False
        self._pixels = frame.saliency is not None
        for screen in frame.renders:
            self._read_keys()
            self._display.wait(1 / (self._picture.show.screens_per_second * _SPEEDS[self._speed]))
            if time.monotonic() - self._drawn_at >= self._seconds_between_drawings():
                self._draw(screen)
        while self._paused and not (self._stepping or self._closed or self._stop()):
            self._draw(frame.renders[-1])
            time.sleep(2 * _REFRESH_SECONDS)
            self._read_keys()
        return not self._closed

    def close(self) -> None:
        self._display.close()

    def _seconds_between_drawings(self) -> float:
        if self._picture.training:  # fewer pictures leave the run more of the processor
            return 4 * _REFRESH_SECONDS
        return _REFRESH_SECONDS if _SPEEDS[self._speed] > 1 else 0

    def _read_keys(self) -> None:
        for event in pygame.event.get():
            key = event.key if event.type == pygame.KEYDOWN else None
            if event.type == pygame.QUIT or key in (pygame.K_q, pygame.K_ESCAPE):
                self._closed = True
            elif key == pygame.K_SPACE:
                self._paused = not self._paused
            elif key == pygame.K_RIGHT:
                self._paused = self._stepping = True
            elif key == pygame.K_s:
                self._picture.saliency = not self._picture.saliency
            elif key in _FASTER:
                self._speed = min(self._speed + 1, len(_SPEEDS) - 1)
            elif key in _SLOWER:
                self._speed = max(self._speed - 1, 0)

    def _draw(self, screen: np.ndarray) -> None:
        state = "paused" if self._paused else f"speed {_SPEEDS[self._speed]:g}x"
        keys = [
            f"Space {'play' if self._paused else 'pause'}",
            "→ single step",
            "↑ faster",
            "↓ slower",
        ]
        keys += [f"S saliency {'off' if self._picture.saliency else 'on'}"] if self._pixels else []
        footer = "   ·   ".join([*keys, "Q quit"]) + f"        [{state}]"
        canvas = self._picture.draw(screen, footer)
        self._display.show(canvas, f"agent plays {self._picture.show.env} [{state}]")
        self._drawn_at = time.monotonic()
