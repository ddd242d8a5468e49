"""What the window and the videos show: the game, and beside it what the agent thinks."""

from collections import deque
from collections.abc import Callable

import cv2
import numpy as np
import pygame

from agent.graphics.drawing import BACK, BAR, CARD, CHOSEN, HEAT, MUTED, TEXT, scaled, short, write
from agent.graphics.frame_info import FrameInfo, Show
from agent.graphics.frames import as_rgb

_MARGIN = 20
_PANEL_WIDTH = 420
_HEIGHT = 630
_WIDEST_SCREEN = 800
_FOOTER_LINE = 26
_HISTORY_SECONDS = 8
_MOST_BARS = 18


class Picture:
    """Draws the game beside what the agent sees and thinks, for a window or a video."""

    def __init__(self, show: Show) -> None:
        self.show = show
        self.training: tuple[int, np.ndarray] | None = None  # a run's step, and its (step, score)s
        self.saliency = False  # whether the game shows what the agent looks at
        self.note = ""  # beside the score, in place of the game's number
        self._canvas: pygame.Surface | None = None
        self._footer = ""
        self._values: deque[tuple[float, float]] = deque()  # seconds into the game, best Q-value
        self._info: FrameInfo | None = None
        self._panel: pygame.Surface | None = None
        self._heat: np.ndarray | None = None

    def advance(self, info: FrameInfo) -> None:
        if self._info is None or info.episode != self._info.episode:
            self._values.clear()
        now = self._values[-1][0] if self._values else 0.0
        now += len(info.renders) / self.show.screens_per_second
        self._values.append((now, 0.0 if info.q is None else float(info.q.max())))
        while self._values[0][0] < now - _HISTORY_SECONDS:
            self._values.popleft()
        self._info = info
        self._panel = None
        self._heat = None

    def draw(self, screen: np.ndarray, footer: str = "") -> pygame.Surface:
        assert self._info is not None
        if self.saliency and self._info.saliency:
            screen = self._overlay(screen, self._info.saliency)
        game, lines = scaled(screen, _WIDEST_SCREEN, _HEIGHT + 120), footer.splitlines()
        inner = max(_HEIGHT, game.get_height())
        width = game.get_width() + _PANEL_WIDTH + 3 * _MARGIN
        height = inner + 2 * _MARGIN + _FOOTER_LINE * len(lines)
        size, canvas = (width + width % 2, height + height % 2), self._canvas  # even, for H.264
        if canvas is None or canvas.get_size() != size or footer != self._footer:
            self._canvas = pygame.Surface(size, depth=32)
            self._footer = footer
            self._panel = None
            (canvas := self._canvas).fill(BACK)
            for number, line in enumerate(lines, 1):
                write(
                    canvas, line, (_MARGIN, inner + _MARGIN + _FOOTER_LINE * number + 4), 15, MUTED
                )
        canvas.blit(game, (_MARGIN, _MARGIN + (inner - game.get_height()) // 2))
        if self._panel is None:
            self._panel = canvas.subsurface(
                game.get_width() + 2 * _MARGIN, _MARGIN, _PANEL_WIDTH, _HEIGHT
            )
            self._draw_panel(self._panel, self._info)
        return canvas

    def _overlay(self, screen: np.ndarray, saliency: Callable[[], np.ndarray]) -> np.ndarray:
        if self._heat is None:
            self._heat = 0.75 * cv2.resize(saliency(), screen.shape[1::-1])[..., None]
        blended: np.ndarray = 0.7 * screen * (1 - self._heat) + np.array(HEAT) * self._heat
        return blended.astype(np.uint8)

    def _draw_panel(self, panel: pygame.Surface, info: FrameInfo) -> None:
        panel.fill(BACK)
        name, total = self.show.env.rpartition(":")[2], self.show.episodes
        write(panel, name if len(name) < 21 else f"{name[:19]}…", (0, 22), 22, TEXT)
        counter = f"episode {info.episode + 1}" + (f" of {total}" if total else "")
        counter = f"step {self.training[0]:,}" if self.training else self.note or counter
        write(panel, counter, (_PANEL_WIDTH, 22), 15, MUTED, right=True)
        score = f"{info.score:,.0f}" if info.score.is_integer() else short(info.score)
        write(panel, f"Score {score}", (0, 66), 30, CHOSEN)
        if info.lives:
            write(panel, f"Lives {info.lives}", (_PANEL_WIDTH, 66), 22, TEXT, right=True)
        bars = min(len(self.show.actions), _MOST_BARS)
        bars_height = min(bars * 30, 288)
        heading = "Actions" if info.q is None else f"Q-value of each action, in {self.show.unit}"
        write(panel, heading, (0, 102), 15, MUTED)
        self._draw_bars(panel.subsurface(0, 110, _PANEL_WIDTH, bars_height), info, bars)
        top = 110 + bars_height + 28
        if self.training:
            write(panel, "Score of the training episodes, by steps", (0, top), 15, MUTED)
            area = panel.subsurface(0, top + 8, _PANEL_WIDTH, _HEIGHT - top - 8)
            _draw_curve(area, self.training[1], 0, max(self.training[0], 1))
        elif info.q is not None:
            write(panel, f"Value over the last {_HISTORY_SECONDS} seconds", (0, top), 15, MUTED)
            area = panel.subsurface(0, top + 8, _PANEL_WIDTH, 496 - top - 8)
            now = self._values[-1][0]
            _draw_curve(area, np.array(self._values), now - _HISTORY_SECONDS, now)
            order = ", oldest first" if info.stack.ndim == 3 else ""
            write(panel, f"What the network sees{order}", (0, 522), 15, MUTED)
            self._draw_input(panel.subsurface(0, 530, _PANEL_WIDTH, 100), info.stack)

    def _draw_bars(self, area: pygame.Surface, info: FrameInfo, count: int) -> None:
        q = np.full(len(self.show.actions), -np.inf) if info.q is None else info.q
        pitch, known = area.get_height() // count, q[np.isfinite(q)]
        best = sorted(range(len(q)), key=lambda action: (action != info.action, -q[action]))
        # Q-values lie close together, so the bars show their differences.
        span = max(np.ptp(known), 0.1 * np.abs(known).max(), 1e-6) if len(known) else 1
        size, left, width = min(pitch - 3, 15), 150, _PANEL_WIDTH - 150 - 66
        for row, action in enumerate(sorted(best[:count])):
            chosen, top = action == info.action, row * pitch
            baseline, colour = top + (pitch + size) // 2 - 2, CHOSEN if chosen else TEXT
            write(area, "▶" if chosen else "", (0, baseline), size, CHOSEN)
            write(area, self.show.actions[action][:14], (18, baseline), size, colour)
            if not np.isfinite(q[action]):  # not allowed now
                continue
            track = pygame.Rect(left, top + pitch // 6, width, pitch - 2 * (pitch // 6))
            pygame.draw.rect(area, CARD, track, border_radius=3)
            track.width = int(width * (1 - 0.92 * float(q.max() - q[action]) / span))
            pygame.draw.rect(area, CHOSEN if chosen else BAR, track, border_radius=3)
            write(area, short(q[action]), (_PANEL_WIDTH, baseline), size, colour, right=True)

    def _draw_input(self, area: pygame.Surface, stack: np.ndarray) -> None:
        if stack.ndim == 3:
            for at, frame in enumerate(stack[-4:]):
                image = pygame.surfarray.make_surface(
                    as_rgb(frame, self.show.in_colour).swapaxes(0, 1)
                )
                area.blit(pygame.transform.scale(image, (99, 100)), (at * 107, 0))
            return
        pygame.draw.rect(area, CARD, area.get_rect(), border_radius=4)
        shown = [short(value) for value in stack[-1, :20]]
        shown[19:] = ["…"] if stack.shape[1] > 20 else shown[19:]
        for at, value in enumerate(shown):
            write(area, value, (at % 5 * 82 + 78, at // 5 * 23 + 21), 15, TEXT, right=True)


def _draw_curve(area: pygame.Surface, points: np.ndarray, start: float, stop: float) -> None:
    width, height = area.get_width() - 66, area.get_height()
    pygame.draw.rect(area, CARD, (0, 0, width, height), border_radius=4)
    if not len(points):
        return
    times, values = points.T
    low, high = values.min(), max(values.max(), values.min() + 0.1)
    x = (width - 6) * (times - start) / (stop - start) + 2
    y = 6 + (height - 12) * (high - values) / (high - low)
    if len(x) > 1:
        pygame.draw.lines(area, CHOSEN, False, np.column_stack([x, y]).tolist(), 2)
    for value, baseline in ((high, 14), (low, height - 3)):
        write(area, short(value), (_PANEL_WIDTH, baseline), 14, MUTED, right=True)
