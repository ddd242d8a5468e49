"""What the window and the videos show: the game, and beside it what the agent thinks."""

from collections import deque

import cv2
import numpy as np
import pygame
import pygame.freetype
from matplotlib import get_data_path

from agent.views.frame_info import FrameInfo, Show

Colour = tuple[int, int, int]
BACK, CARD, MUTED, TEXT = (17, 19, 26), (32, 36, 48), (150, 158, 178), (236, 239, 246)
BAR, CHOSEN, HEAT = (84, 110, 165), (255, 196, 61), (0, 229, 255)

_MARGIN, _PANEL_WIDTH, _HEIGHT, _WIDEST_SCREEN = 20, 420, 630, 800
_FOOTER = 36
_HISTORY_SECONDS = 8
_MOST_BARS = 18


class Picture:
    def __init__(self, show: Show) -> None:
        pygame.freetype.init()
        self.show = show
        # Matplotlib's font, so that the picture looks the same on every machine.
        self._font = pygame.freetype.Font(f"{get_data_path()}/fonts/ttf/DejaVuSans.ttf")
        self._font.origin = True
        self._values: deque[tuple[float, float]] = deque()  # seconds into the game, best Q-value
        self._info: FrameInfo | None = None
        self._panel: pygame.Surface | None = None
        self._heat: np.ndarray | None = None

    def advance(self, info: FrameInfo) -> None:
        if self._info is None or info.game != self._info.game:
            self._values.clear()
        now = self._values[-1][0] if self._values else 0.0
        now += len(info.screens) / self.show.screens_per_second
        self._values.append((now, float(info.q.max())))
        while self._values[0][0] < now - _HISTORY_SECONDS:
            self._values.popleft()
        self._info, self._panel, self._heat = info, None, None

    def draw(self, screen: np.ndarray, footer: str = "", saliency: bool = False) -> pygame.Surface:
        assert self._info is not None
        if saliency and self._info.stack.ndim == 3:
            screen = self._overlay(screen, self._info)
        game = _scaled(screen, _WIDEST_SCREEN, _HEIGHT + 120)
        inner = max(_HEIGHT, game.get_height())
        size = (game.get_width() + _PANEL_WIDTH + 3 * _MARGIN, inner + 2 * _MARGIN)
        size = (size[0], size[1] + (_FOOTER if footer else 0))
        canvas = pygame.Surface((size[0] + size[0] % 2, size[1] + size[1] % 2))  # even, for H.264
        canvas.fill(BACK)
        canvas.blit(game, (_MARGIN, _MARGIN + (inner - game.get_height()) // 2))
        self._panel = self._panel or self._draw_panel(self._info)
        canvas.blit(self._panel, (game.get_width() + 2 * _MARGIN, _MARGIN))
        if footer:
            self._text(canvas, footer, (_MARGIN, size[1] - 22), 15, MUTED)
        return canvas

    def _overlay(self, screen: np.ndarray, info: FrameInfo) -> np.ndarray:
        if self._heat is None:
            self._heat = 0.75 * cv2.resize(info.saliency(), screen.shape[1::-1])[..., None]
        blended: np.ndarray = 0.7 * screen * (1 - self._heat) + np.array(HEAT) * self._heat
        return blended.astype(np.uint8)

    def _draw_panel(self, info: FrameInfo) -> pygame.Surface:
        panel = pygame.Surface((_PANEL_WIDTH, _HEIGHT))
        panel.fill(BACK)
        name = self.show.env.rpartition(":")[2]
        self._text(panel, name if len(name) < 23 else f"{name[:21]}…", (0, 22), 22, TEXT)
        counter = f"game {info.game + 1} of {self.show.games}"
        self._text(panel, counter, (_PANEL_WIDTH, 22), 15, MUTED, right=True)
        self._text(panel, f"Score {info.score:,.0f}", (0, 66), 30, CHOSEN)
        if info.lives:
            self._text(panel, f"Lives {info.lives}", (_PANEL_WIDTH, 66), 22, TEXT, right=True)
        bars = min(len(info.q), _MOST_BARS)
        bars_height = min(bars * 30, 288)
        self._text(panel, "Q-value of each action", (0, 102), 15, MUTED)
        self._draw_bars(panel.subsurface(0, 110, _PANEL_WIDTH, bars_height), info, bars)
        top = 110 + bars_height + 28
        self._text(panel, f"Value over the last {_HISTORY_SECONDS} seconds", (0, top), 15, MUTED)
        self._draw_history(panel.subsurface(0, top + 8, _PANEL_WIDTH, 496 - top - 8))
        order = ", oldest first" if info.stack.ndim == 3 else ""
        self._text(panel, f"What the network sees{order}", (0, 522), 15, MUTED)
        self._draw_input(panel.subsurface(0, 530, _PANEL_WIDTH, 100), info.stack)
        return panel

    def _draw_bars(self, area: pygame.Surface, info: FrameInfo, count: int) -> None:
        q, pitch = info.q, area.get_height() // count
        best = sorted(range(len(q)), key=lambda action: (action != info.action, -q[action]))
        # Q-values lie close together, so the bars show their differences.
        span = max(float(np.ptp(q)), 0.1 * float(np.abs(q).max()), 1e-6)
        size, left, width = min(pitch - 3, 15), 150, _PANEL_WIDTH - 150 - 66
        for row, action in enumerate(sorted(best[:count])):
            chosen, top = action == info.action, row * pitch
            baseline, colour = top + (pitch + size) // 2 - 2, CHOSEN if chosen else TEXT
            self._text(area, "▶" if chosen else "", (0, baseline), size, CHOSEN)
            self._text(area, self.show.actions[action][:14], (18, baseline), size, colour)
            track = pygame.Rect(left, top + pitch // 6, width, pitch - 2 * (pitch // 6))
            pygame.draw.rect(area, CARD, track, border_radius=3)
            track.width = int(width * (1 - 0.92 * float(q.max() - q[action]) / span))
            pygame.draw.rect(area, CHOSEN if chosen else BAR, track, border_radius=3)
            self._text(area, _short(q[action]), (_PANEL_WIDTH, baseline), size, colour, right=True)

    def _draw_history(self, area: pygame.Surface) -> None:
        width, height = area.get_width() - 66, area.get_height()
        pygame.draw.rect(area, CARD, (0, 0, width, height), border_radius=4)
        times, values = np.array(self._values).T
        low, high = values.min(), max(values.max(), values.min() + 0.1)
        x = (width - 6) * (1 - (times[-1] - times) / _HISTORY_SECONDS) + 2
        y = 6 + (height - 12) * (high - values) / (high - low)
        if len(x) > 1:
            pygame.draw.lines(area, CHOSEN, False, np.column_stack([x, y]).tolist(), 2)
        for value, baseline in ((high, 14), (low, height - 3)):
            self._text(area, _short(value), (_PANEL_WIDTH, baseline), 14, MUTED, right=True)

    def _draw_input(self, area: pygame.Surface, stack: np.ndarray) -> None:
        if stack.ndim == 3:
            for at, frame in enumerate(stack[-4:]):
                image = pygame.surfarray.make_surface(np.dstack([frame.T] * 3))
                area.blit(pygame.transform.scale(image, (99, 100)), (at * 107, 0))
            return
        pygame.draw.rect(area, CARD, area.get_rect(), border_radius=4)
        shown = [_short(value) for value in stack[-1, :20]]
        shown[19:] = ["…"] if stack.shape[1] > 20 else shown[19:]
        for at, value in enumerate(shown):
            self._text(area, value, (at % 5 * 82 + 78, at // 5 * 23 + 21), 15, TEXT, right=True)

    def _text(
        self,
        area: pygame.Surface,
        text: str,
        baseline: tuple[int, int],
        size: int,
        colour: Colour,
        right: bool = False,
    ) -> None:
        x = baseline[0] - (self._font.get_rect(text, size=size).right + 1 if right else 0)
        self._font.render_to(area, (x, baseline[1]), text, colour, size=size)


def _short(value: float) -> str:
    decimals = 2 if abs(value) < 100 else 1 if abs(value) < 1000 else 0
    return f"{value:.{decimals}f}" if abs(value) < 1e5 else f"{value:.0e}"


def _scaled(screen: np.ndarray, width: int, height: int) -> pygame.Surface:
    """Enlarged by a whole factor, which keeps pixels square and crisp; shrunk if too large."""
    image = pygame.surfarray.make_surface(screen[..., :3].swapaxes(0, 1))
    factor = min(width / image.get_width(), height / image.get_height())
    if factor < 1:
        return pygame.transform.smoothscale_by(image, factor)
    return pygame.transform.scale_by(image, int(factor))
