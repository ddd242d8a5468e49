"""The window: real-time pacing and the keys."""

import os
import time
from collections.abc import Callable

import numpy as np
import pygame

from agent.core.errors import UserError
from agent.views.frame_info import NO_DISPLAY, FrameInfo
from agent.views.picture import Picture

_SPEEDS = (0.125, 0.25, 0.5, 1, 2, 4, 8, 16)
_FASTER = (pygame.K_UP, pygame.K_PLUS, pygame.K_EQUALS, pygame.K_KP_PLUS)
_SLOWER = (pygame.K_DOWN, pygame.K_MINUS, pygame.K_KP_MINUS)
_REFRESH_SECONDS = 1 / 60


class Window:
    def __init__(self, picture: Picture, stop: Callable[[], bool]) -> None:
        os.environ.setdefault("SDL_NO_SIGNAL_HANDLERS", "1")
        try:
            pygame.display.init()
        except pygame.error:
            raise UserError(NO_DISPLAY) from None
        # With no display SDL falls back, without a word, to drawing for nobody.
        unseen = pygame.display.get_driver() in ("offscreen", "dummy")
        if unseen and not os.environ.get("SDL_VIDEODRIVER"):
            raise UserError(NO_DISPLAY)
        self._picture, self._stop = picture, stop
        self._speed = _SPEEDS.index(1)
        self._paused = self._stepping = self._saliency = self._closed = False
        self._due = self._drawn_at = 0.0
        self._pixels = True

    def present(self, frame: FrameInfo) -> bool:
        """Show one agent step at the chosen speed. False once the user has quit."""
        self._stepping, self._pixels = False, frame.stack.ndim == 3
        for screen in frame.screens:
            self._read_keys()
            period = 1 / (self._picture.show.screens_per_second * _SPEEDS[self._speed])
            # A fixed timetable absorbs the time between steps, but never races to catch up.
            self._due = max(self._due + period, time.monotonic() - 0.05)
            time.sleep(max(self._due - time.monotonic(), 0))
            if _SPEEDS[self._speed] <= 1 or time.monotonic() - self._drawn_at >= _REFRESH_SECONDS:
                self._draw(screen)
        while self._paused and not (self._stepping or self._closed or self._stop()):
            self._draw(frame.screens[-1])
            time.sleep(2 * _REFRESH_SECONDS)
            self._read_keys()
        return not self._closed

    def close(self) -> None:
        pygame.display.quit()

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
                self._saliency = not self._saliency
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
        keys += [f"S saliency {'off' if self._saliency else 'on'}"] if self._pixels else []
        footer = "   ·   ".join([*keys, "Q quit"]) + f"        [{state}]"
        canvas = self._picture.draw(screen, footer, self._saliency)
        title = f"agent plays {self._picture.show.env} [{state}]"
        if pygame.display.get_caption()[:1] != (title,):
            pygame.display.set_caption(title)
        surface = pygame.display.get_surface() or pygame.display.set_mode(canvas.get_size())
        surface.blit(canvas, (0, 0))
        pygame.display.flip()
        self._drawn_at = time.monotonic()
