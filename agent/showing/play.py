"""`play`: a person at the keyboard, who may hand the controls to an agent and take them back."""

import time
from collections.abc import Callable
from dataclasses import dataclass, field
from statistics import fmean

import pygame

from agent.envs.emulator import RESTART
from agent.graphics.controls import Controls
from agent.graphics.display import Display
from agent.graphics.frame_info import FrameInfo, Show
from agent.graphics.picture import Picture
from agent.graphics.video import Video
from agent.showing.live import LiveGame

_SECONDS_OF_GAME_OVER = 1.5
_YOU = "you"
_AGENT = "agent"


@dataclass
class Game:
    points: dict[str, float] = field(default_factory=dict)  # by who held the controls
    finished: bool = False

    @property
    def score(self) -> float:
        return sum(self.points.values())

    @property
    def player(self) -> str:
        return "both" if len(self.points) > 1 else next(iter(self.points), _YOU)


class Sitting:
    def __init__(
        self,
        live: LiveGame,
        show: Show,
        display: Display,
        stop: Callable[[], bool],
        video: Video | None,
    ) -> None:
        self._video = video
        self._live = live
        self._display = display
        self._stop = stop
        self._picture = Picture(show)
        self._controls = Controls(show.actions)
        self._held: set[int] = set()
        self._tapped: set[int] = set()  # since the last step, so that no short press is lost
        self._by_agent = self._paused = self._restart = self._quit = False
        self.games = [Game()]

    def run(self) -> None:
        self._frame = self._live.step(RESTART)
        self._present(self._frame)
        while not (self._quit or self._stop()):
            if self._live.over or self._restart:
                self._next_game()
            elif (action := self._choose()) is None:
                self._present(self._frame._replace(renders=self._frame.renders[-1:]), fresh=False)
            else:
                player = _AGENT if self._by_agent else _YOU
                before = self._frame.score
                points = self.games[-1].points
                self._frame = self._live.step(action, by_person=not self._by_agent)
                points[player] = points.get(player, 0) + self._frame.score - before
                self.games[-1].finished = self._live.over
                self._present(self._frame)

    def _choose(self) -> int | None:
        keys = self._held | self._tapped
        self._tapped = set()
        if self._paused:
            return None
        if self._by_agent and self._frame.q is not None:
            return int(self._frame.q.argmax())
        return self._controls.action(keys)

    def _next_game(self) -> None:
        until = time.monotonic() + _SECONDS_OF_GAME_OVER
        while self._live.over and time.monotonic() < until and not self._quit:
            self._present(self._frame._replace(renders=self._frame.renders[-1:]), fresh=False)
        self._restart = False
        self._frame = self._live.step(RESTART)
        self.games.append(Game())
        self._present(self._frame)

    def _present(self, frame: FrameInfo, fresh: bool = True) -> None:
        picture, has_agent = self._picture, frame.q is not None
        state = "agent plays" if self._by_agent else "you play"
        state = "game over" if self._live.over else "paused" if self._paused else state
        picture.note = state
        if fresh:
            picture.advance(frame)
        keys = [f"Tab {'take over' if self._by_agent else 'hand over'}"] if has_agent else []
        keys += ["P pause", "R new game", "Q quit"]
        footer = [
            self._controls.legend(),
            "   ·   ".join(keys) + f"        [{state}]",
            self._scores(has_agent),
        ]
        for screen in frame.renders:
            self._read_keys(has_agent)
            self._display.wait(1 / picture.show.screens_per_second)
            canvas = picture.draw(screen, "\n".join(footer))
            self._display.show(canvas, f"{picture.show.env} [{state}]")
            if fresh and self._video and self._video.wants_next():
                self._video.write(canvas)

    def _scores(self, has_agent: bool) -> str:
        parts = []
        for player in [_YOU, _AGENT] if has_agent else [_YOU]:
            whole = [game.score for game in self.games if game.finished and game.player == player]
            mean = f", mean {fmean(whole):,.1f} of {len(whole)} whole" if whole else ""
            parts.append(
                f"{player.title()}: {self.games[-1].points.get(player, 0):,.0f} in this game{mean}"
            )
        return "   ·   ".join(parts)

    def _read_keys(self, has_agent: bool) -> None:
        for event in pygame.event.get():
            key = event.key if event.type == pygame.KEYDOWN else None
            if event.type == pygame.KEYUP:
                self._held.discard(event.key)
            elif event.type == pygame.QUIT or key in (pygame.K_q, pygame.K_ESCAPE):
                self._quit = True
            elif key is not None:
                self._held.add(key)
                self._tapped.add(key)
                if key == pygame.K_TAB and has_agent:
                    self._by_agent = not self._by_agent
                elif key == pygame.K_p:
                    self._paused = not self._paused
                elif key == pygame.K_r:
                    self._restart = True
