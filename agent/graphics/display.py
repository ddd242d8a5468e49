"""A window on the desktop, and real-time pacing."""

import os
import time

import pygame

from agent.core.errors import UserError
from agent.graphics.frame_info import NO_DISPLAY


class Display:
    """A window on the screen, with its clock and its events."""

    def __init__(self) -> None:
        os.environ.setdefault("SDL_NO_SIGNAL_HANDLERS", "1")
        try:
            pygame.display.init()
        except pygame.error:
            raise UserError(NO_DISPLAY) from None
        # With no display SDL falls back, without a word, to drawing for nobody.
        unseen = pygame.display.get_driver() in ("offscreen", "dummy")
        if unseen and not os.environ.get("SDL_VIDEODRIVER"):
            raise UserError(NO_DISPLAY)
        self._due = 0.0

    def wait(self, period: float) -> None:
        """A fixed timetable absorbs the time between steps, but never races to catch up."""
        self._due = max(self._due + period, time.monotonic() - 0.05)
        time.sleep(max(self._due - time.monotonic(), 0))

    def show(self, canvas: pygame.Surface, title: str) -> None:
        if pygame.display.get_caption()[:1] != (title,):
            pygame.display.set_caption(title)
        surface = pygame.display.get_surface() or pygame.display.set_mode(canvas.get_size())
        surface.blit(canvas, (0, 0))
        pygame.display.flip()

    def close(self) -> None:
        pygame.display.quit()
