"""Finding what the actions move, from screens and actions alone."""

from typing import NamedTuple

import numpy as np

from agent.core.jit import vectorized
from agent.envs.view.data import BAND, BOX, KEYS, KNOWN_KEYS, NO_KEY, Locator, pack
from agent.envs.view.preprocessor import locate

_REACH = 14  # pixels that a thing may move in a step
_LEAST_SIGHTINGS = 100  # steps. With fewer, agreement with the actions may be luck
_MOST_EVIDENCE = 63
STEADY = 0.6  # the share of the time for which a pixel must keep its colour to be scenery
SAMPLED = 5  # steps between the screens that decide a pixel's usual colour. Neighbours are alike
_JUMP = 32  # pixels in a step, past which another thing was found and nothing has moved
_FASTEST = 14  # pixels in a step, past which a view would shake
_BAND_PRIOR, _SCREEN_PRIOR = 30, 200  # made-up sightings with no agreement, which damp rare ones
_LEAST_AGREEMENT = 1 / 4  # of the best colour's. One with less is no part of the player
_FAINT = 5  # times less evidence than usual, at which the player counts as not shown
_SEEN_ONE_IN = 5  # steps, at least. Else the view would mostly be guessing
_SCENE_STEERED, _PLAYER_STEERED = 0.1, 0.03  # the least share of moves that actions must explain
_MOST_JUMPS = 0.05  # of the steps. A life's end makes a few
_LEAST_ALONE = 1 / 3  # the player's share of all the evidence. With less, it has look-alikes
_SCENE = 25  # pixels that an action moves, as a deviation. A paddle has about 10
_LEAST_RANGE = 3  # as a deviation. A sprite that only changes its shape has up to 1
_ELSEWHERE = 2 * BOX[0]  # rows from the player's centre, past which a pixel is no part of it
_LOOK_ALIKES = 0.05  # of the steps. A colour that shows more often away from the player is shared


class Player(NamedTuple):
    """What the survey found out about the player."""

    locator: Locator
    resting_places: np.ndarray  # by pixel: whether it stood there so long as to pass for scenery


@vectorized
def commonest(screens: np.ndarray, steps: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Each pixel's commonest key at these steps, and the share of the time that it has it."""
    _, height, width = screens.shape
    background, shares = np.empty((height, width), np.uint8), np.empty((height, width))
    for y in range(len(background)):
        counts = np.zeros((width, KEYS), np.int32)
        for step in steps:
            for x in range(width):
                counts[x, screens[step, y, x]] += 1
        for x in range(width):
            background[y, x] = counts[x].argmax()
            shares[y, x] = counts[x].max() / counts[x].sum()
    return background, shares


@vectorized
def flows(screens: np.ndarray, background: np.ndarray, keys: int) -> tuple[np.ndarray, np.ndarray]:
    """By key, step and band: whether it shows off the background, and how it moved (down, right).

    A pixel that is new is taken to have come from the nearest one that had its colour.
    """
    steps, height, width = screens.shape
    bands = -(-height // BAND)
    flow = np.zeros((keys, steps, bands, 2), np.int16)
    shown = np.zeros((keys, steps, bands), np.bool_)
    for step in range(1, steps):
        now, before = screens[step], screens[step - 1]
        for y in range(height):
            for x in range(width):
                key = now[y, x]
                if key == background[y, x] or key >= keys:
                    continue
                shown[key, step, y // BAND] = True
                for far in range(1, _REACH if before[y, x] != key else 0):
                    above = y >= far and before[y - far, x] == key
                    below = y + far < height and before[y + far, x] == key
                    left = x >= far and before[y, x - far] == key
                    right = x + far < width and before[y, x + far] == key
                    if above != below or left != right:
                        flow[key, step, y // BAND, 0] += np.int16(above) - np.int16(below)
                        flow[key, step, y // BAND, 1] += np.int16(left) - np.int16(right)
                        break
    return shown, flow


def _explained(moves: np.ndarray, actions: np.ndarray) -> np.ndarray:
    """For each step, the mean move under its action, less the mean of all."""
    counts = np.maximum(np.bincount(actions), 1)
    means = np.stack([np.bincount(actions, axis) / counts for axis in moves.T], 1)
    return means[actions] - moves.mean(0)


def _steered(moves: np.ndarray, actions: np.ndarray) -> np.ndarray:
    """For each axis, the share of the variance in direction that the actions explain."""
    ways = np.sign(moves)
    return np.asarray(_explained(ways, actions).var(0) / (ways.var(0) + 1e-3))


def _agreement(
    shown: np.ndarray, flow: np.ndarray, actions: np.ndarray, scenery: np.ndarray
) -> np.ndarray:
    """For each band, how well one colour's moves agree with the actions."""
    ways, sightings, trust = np.sign(flow).astype(float), shown.sum(0), np.ones(shown.shape[1])
    for _ in range(2):  # from the whole screen, and then from the bands that agreed
        expected = _explained(np.sign(np.einsum("sba,b->sa", ways, trust)), actions)
        agreed = np.einsum("sba,sa->b", ways, expected)
        trust = np.maximum(agreed / (sightings + _BAND_PRIOR), 0)
        trust /= trust.max() + 1e-9
    # A band in which the colour was seldom seen leans on the others, unless it is scenery there.
    overall = max(agreed @ trust / (sightings @ trust + _SCREEN_PRIOR), 0)
    return np.maximum(agreed + _BAND_PRIOR * overall * ~scenery, 0) / (sightings + _BAND_PRIOR)


def scene_turns(flow: np.ndarray, actions: np.ndarray) -> bool:
    """Whether the actions move the scene sideways, as when the screen looks from the player."""
    moves = flow.sum((0, 2)).astype(float)
    return bool(
        _steered(moves, actions)[1] > _SCENE_STEERED
        and _explained(moves, actions)[:, 1].std() > _SCENE
    )


def is_steered(places: np.ndarray, seen: np.ndarray, actions: np.ndarray) -> bool:
    """Whether what was `seen` at these places is one thing, which moves as the actions say."""
    both = seen[1:] & seen[:-1]
    if both.sum() < max(_LEAST_SIGHTINGS, len(seen) / _SEEN_ONE_IN):
        return False
    moves = np.diff(places, axis=0)[both]
    jumps = (abs(moves).max(1) > _JUMP).mean()
    return bool(_steered(moves, actions[1:][both]).max() > _PLAYER_STEERED and jumps < _MOST_JUMPS)


def _in_every_row(
    evidence: np.ndarray, shown: np.ndarray, scenery: np.ndarray, rows: np.ndarray, seen: np.ndarray
) -> np.ndarray:
    """The evidence, raised in each band where a colour is the player's alone.

    Its moves say little where it has seldom been, or could only stand, and it would be lost there.
    """
    middles = BAND * np.arange(len(evidence)) + BAND // 2
    elsewhere = seen[:, None] & (abs(rows[:, None] - middles) > _ELSEWHERE)  # by step and band
    raised = evidence.copy()
    for key in np.flatnonzero(evidence.any(0)):
        is_shared = (shown[key] & elsewhere).sum(0) > _LOOK_ALIKES * elsewhere.sum(0)
        # A score in the player's colour stands still in random play, and changes later.
        may_be_score = scenery[:, key] & (shown[key].sum(0) < _LEAST_SIGHTINGS)
        raised[~is_shared & ~may_be_score, key] = evidence[:, key].max()
    return raised


def find_player(
    screens: np.ndarray,
    actions: np.ndarray,
    shown: np.ndarray,
    flow: np.ndarray,
    background: np.ndarray,
    steadiness: np.ndarray,
    areas: np.ndarray,
) -> Player | None:
    """`screens` hold keys, and `actions` led to them. None if unsure: a wrong centre hurts.

    `areas` are the pixels by step and key.
    """
    agreement, scenery = np.zeros((shown.shape[2], KEYS)), np.zeros((shown.shape[2], KEYS), bool)
    bands = np.arange(len(background))[:, None] // BAND
    scenery[bands, np.where(steadiness >= STEADY, background, NO_KEY)] = True
    for key in np.flatnonzero(shown.any(2).sum(1) > _LEAST_SIGHTINGS):
        agreement[:, key] = _agreement(shown[key], flow[key], actions, scenery[:, key])
    shares = agreement / max(agreement.max(), 1e-9)
    shares[shares <= _LEAST_AGREEMENT] = 0
    evidence = np.rint(_MOST_EVIDENCE * shares**2).astype(np.uint8)
    # Where the player often stands, it may have been taken for background.
    background[(steadiness < STEADY) & (evidence[bands, background] > 0)] = NO_KEY

    found = np.array([locate(screen, background, evidence) for screen in screens])
    places, peaks, totals = found[:, :2], found[:, 2], found[:, 3]
    least = int(np.median(peaks[peaks > 0]) / _FAINT) if peaks.any() else 0
    seen = peaks > least
    if not is_steered(places, seen, actions):
        return None
    follows = places[seen].std(0) > _LEAST_RANGE
    if np.median(peaks[seen] / totals[seen]) <= _LEAST_ALONE or not follows.any():
        return None
    # A paddle crosses the screen in a few steps. A view that followed it would shake.
    strides = abs(np.diff(places, axis=0)[seen[1:] & seen[:-1]][:, follows]).max(1)
    if not follows.all() and np.median(strides[strides > 0]) > _FASTEST:
        return None

    keys = np.flatnonzero(evidence.any(0)).tolist()
    # It may even have stood there for most of the time. While it is seen, it is somewhere else.
    while_seen, _ = commonest(screens, np.flatnonzero(seen)[:: 2 * SAMPLED])
    resting = np.isin(background, keys) & (while_seen != background)
    background[resting] = NO_KEY
    if follows[0]:
        evidence = _in_every_row(evidence, shown, scenery, places[:, 0], seen)
    evidence[:, KNOWN_KEYS:NO_KEY] = evidence[:, : KNOWN_KEYS - 1]  # for the colours that stand in
    usual = np.median(places[seen], axis=0).astype(int).tolist()
    usual_areas = np.median(areas[seen][:, keys], axis=0).astype(int).clip(1).tolist()
    tables = pack(background), pack(evidence)
    return Player(Locator(*tables, least, usual, follows.tolist(), keys, usual_areas), resting)
