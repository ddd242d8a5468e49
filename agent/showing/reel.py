"""`reel`: the agent at several ages, playing the same episode side by side."""

import math
from collections.abc import Callable
from contextlib import ExitStack, suppress
from pathlib import Path

import numpy as np
import pygame

from agent import config
from agent.checkpoint import snapshots, trust, weights
from agent.checkpoint.snapshots import Snapshot
from agent.core.errors import UserError
from agent.core.state import State
from agent.envs.emulator import RESTART
from agent.graphics import drawing, video
from agent.graphics.frame_info import FrameInfo
from agent.learning import devices, policy
from agent.showing.live import LiveGame

_TILE = (320, 420)
_GAP = 12
_CAPTION = 56
_COLUMNS = 4
_EPSILON = 0.01  # or a young agent might never start its game


def choose_ages(newest: Snapshot, count: int) -> list[Snapshot]:
    """The first and the last weights, and others spread between them."""
    home = newest.history_folder
    kept = {newest.step: newest}
    for folder in (
        [*snapshots.ages(home), home / snapshots.BEST, *snapshots.in_run(home)] if home else []
    ):
        with suppress(UserError, OSError):  # damaged, or pruned meanwhile
            age = Snapshot.open(folder)
            same_code = all(age.values[key] == newest.values[key] for key in trust.NETWORK)
            if age.step < newest.step and same_code:
                kept[age.step] = age
    if len(kept) < min(count, 2):
        raise UserError(
            f"{newest.folder} has one age only. Name a run's folder, or use eval video=."
        )
    return [kept[step] for step in spread(sorted(kept), count)]


def spread(steps: list[int], count: int) -> list[int]:
    """So many of these sorted steps, evenly by their square roots: play changes fastest early."""
    left = list(steps)
    for root in np.linspace(math.sqrt(steps[-1]), math.sqrt(steps[0]), min(count, len(steps))):
        left.pop(np.abs(np.sqrt(left) - root).argmin())
    return [step for step in steps if step not in left]


def record(
    ages: list[Snapshot], asked: config.Reel, path: Path, stop: Callable[[], bool]
) -> list[State]:
    settings, info = ages[-1].settings, ages[-1].info
    rate = info.require_screens()
    random = np.random.default_rng(asked.seed)
    with ExitStack() as stack:
        stack.enter_context(devices.configured(threads=1))
        agents = (policy.of(weights.load_network(age, "cpu")) for age in ages)
        games = [LiveGame(stack, settings, info, asked.seed, agent) for agent in agents]
        film = stack.enter_context(video.recording(path, rate, asked.seconds))
        frames, shown, last = [game.step(RESTART) for game in games], 0, asked.seconds * rate
        while shown < last and not stop():
            for at in range(max(len(frame.renders) for frame in frames)):
                shown += 1
                if film.wants_next():
                    film.write(_draw(ages, games, frames, at))
            if all(game.over for game in games):
                last = min(last, shown + rate)  # a second to read the scores
            frames = [
                _advance(game, frame, random) for game, frame in zip(games, frames, strict=True)
            ]
    return [
        {
            "step": age.step,
            "minutes": age.manifest["seconds"] / 60,
            "score": frame.score,
            "finished": game.over,
        }
        for age, game, frame in zip(ages, games, frames, strict=True)
    ]


def _advance(game: LiveGame, frame: FrameInfo, random: np.random.Generator) -> FrameInfo:
    if game.over or frame.q is None:
        return frame._replace(renders=frame.renders[-1:])
    return game.step(int(policy.epsilon_greedy(frame.q[None], _EPSILON, random)[0]))


def _draw(
    ages: list[Snapshot], games: list[LiveGame], frames: list[FrameInfo], at: int
) -> pygame.Surface:
    tiles = [
        drawing.scaled(each.renders[min(at, len(each.renders) - 1)], *_TILE) for each in frames
    ]
    width, height = _TILE[0] + _GAP, (tiles[0].get_height() + _CAPTION + _GAP + 1) // 2 * 2
    size = (
        min(len(tiles), _COLUMNS) * width + _GAP,
        math.ceil(len(tiles) / _COLUMNS) * height + _GAP,
    )
    (canvas := pygame.Surface(size, depth=32)).fill(drawing.BACK)
    for number, (age, game, frame, tile) in enumerate(zip(ages, games, frames, tiles, strict=True)):
        x, y = _GAP + number % _COLUMNS * width, _GAP + number // _COLUMNS * height
        label = f"{age.step:,} steps  ·  {age.manifest['seconds'] / 60:.1f} min"
        drawing.write(canvas, label, (x, y + 16), 18, drawing.TEXT)
        drawing.write(
            canvas,
            f"Score {frame.score:,.6g}{'  ·  game over' if game.over else ''}",
            (x, y + 44),
            20,
            drawing.CHOSEN,
        )
        canvas.blit(tile, (x, y + _CAPTION))
    return canvas
