"""From a survey's screens to a view."""

import itertools

import cv2
import numpy as np

from agent.core.jit import vectorized
from agent.envs.view.data import KEYS, KNOWN_KEYS, MOVING_WEIGHT, NO_KEY, View, own_codes, pack
from agent.envs.view.levels import find_roles
from agent.envs.view.player import SAMPLED, STEADY, commonest, find_player, flows, scene_turns

_HEAVIEST = 8  # how much more a rare colour weighs in a cell, so that small objects stay visible
_PALER = 48  # of 255, in each plane
_SPECK = 40  # pixels. A pellet has about 8, and a power pill about 28
_HALF = 0.501  # and a little, so that a border at just half a pixel rounds alike everywhere
_HIDDEN_SHARE, _HIDDEN_STEPS = 0.8, 60
# By whether the view follows (down, across), and for each axis that does: the pixels that its
# cells would span if all were as fine as at the player, and how far they do reach each way.
_ATARI_SIDES = (210, 160)
_SPANS = {
    (True, True): ((126, 80), (100, 70)),
    (True, False): ((126, 170), None),
    (False, True): (None, (80, 150)),
    (False, False): (None, None),
}


def _borders(cells: int, side: int, span: tuple[int, int] | None, usual_side: int) -> list[int]:
    """No cell is narrower than a pixel."""
    if span is None:
        return [at * max(side, cells) // cells for at in range(cells + 1)]
    fine, reach = (each * side / usual_side for each in span)
    half, place = max(fine, cells) / 2, np.linspace(-1, 1, cells + 1)
    borders = half * place + max(reach - half, 0) * place**3
    return np.floor(borders + _HALF).astype(int).tolist()


def _codes(
    colours: np.ndarray, counts: np.ndarray, player: list[int], marks_levels: bool
) -> np.ndarray:
    """The commonest colour is black. Each next one is far from those before. Scenery is dimmer.

    A colour that stands in for one of the `player`'s is paler than that.
    If it `marks_levels`, so is another level's scenery. Colours that play turns into each other
    may mean the opposite there, so the agent must know the level. Elsewhere it would only confuse.
    """
    free = [each for each in itertools.product((0, 85, 170, 255), repeat=3) if max(each) == 255]
    chosen = [(0, 0, 0), (0, 0, 255), (255, 0, 0), (0, 255, 0)]
    while free := [each for each in free if each not in chosen]:
        distances = np.square(np.array(free)[:, None] - chosen).sum(2).min(1)
        chosen.append(free[distances.argmax()])
    shades, weights = np.zeros((KNOWN_KEYS, 3), int), np.ones(KNOWN_KEYS, int)
    shades[: len(colours)] = own_codes(colours)  # for those past the chosen codes
    shades[: len(chosen)] = chosen
    weights[: len(counts)] = (np.sqrt(counts.max() / (counts + 1)) / 2).clip(1, _HEAVIEST)
    moving_weights = (MOVING_WEIGHT * weights).clip(0, 2 * _HEAVIEST)
    moving_weights[0] = 1
    moving = np.column_stack([shades, moving_weights])
    scenery = np.column_stack([shades // 2, weights])
    standing_in = scenery.copy()
    if marks_levels:
        standing_in[:, :3] += _PALER
    standing_in[player] = moving[player]
    standing_in[player, :3] = shades[player].clip(_PALER, 255 - _PALER)
    return np.concatenate([moving, standing_in, scenery, standing_in])


@vectorized
def _histograms(screens: np.ndarray) -> np.ndarray:
    """By step, by half of the screen, and by colour."""
    counts, middle = np.zeros((len(screens), 2, KEYS), np.int32), screens.shape[2] // 2
    for step in range(len(screens)):
        for row in screens[step]:
            for x in range(middle):
                counts[step, 0, row[x]] += 1
                counts[step, 1, row[middle + x]] += 1
            counts[step, 1, row[-1]] += len(row) % 2
    return counts


def _hidden(last: np.ndarray, earlier: np.ndarray) -> np.ndarray:
    """The colours that stay out of steps' last screens for seconds, while the game draws them.

    An object that is drawn on every other frame does that, since a step has an even number.
    A game may also draw one colour on the left and on the right in turns.
    """
    lacking, drawn = (earlier > 0) & (last == 0), (earlier > 0) | (last > 0)
    spans = [slice(at, at + _HIDDEN_STEPS) for at in range(0, len(last), _HIDDEN_STEPS)]
    unseen = sum(lacking[span].sum(0) > _HIDDEN_SHARE * _HIDDEN_STEPS for span in spans)
    present = sum(drawn[span].sum(0) > _HIDDEN_SHARE * _HIDDEN_STEPS for span in spans)
    return np.flatnonzero(np.any(unseen > present / 10, axis=0))


def _without_specks(scenery: np.ndarray) -> np.ndarray:
    """A small patch of one colour may be there to collect, even if random play never reached it."""
    kept = scenery.copy()
    for key in np.unique(scenery[scenery > 0]):
        has_key = scenery == key
        _, patches, facts, _ = cv2.connectedComponentsWithStats(has_key.astype(np.uint8))
        kept[has_key & (facts[patches, cv2.CC_STAT_AREA] <= _SPECK)] = NO_KEY
    return kept


def fit(
    earlier: np.ndarray,
    last: np.ndarray,
    palette: np.ndarray,
    actions: np.ndarray,
    size: tuple[int, int],
    centred: bool,
) -> View:
    """From each step's last two screens, which index the coarse colours of `palette`.

    `last` is overwritten, since the screens are large.
    """
    before, after = _histograms(earlier), _histograms(last)
    counts = np.bincount(palette, (before + after).sum((0, 1)))
    colours = np.argsort(-counts, kind="stable")[: min(np.count_nonzero(counts), KNOWN_KEYS)]
    ranks = np.full(len(counts), NO_KEY, np.uint8)
    ranks[colours] = np.arange(len(colours))
    keys = ranks[palette]
    hidden = set(keys[_hidden(after, before)].tolist()) - {NO_KEY}
    only_hidden = np.where(np.isin(keys, list(hidden)), keys, 0)
    for step, screen in enumerate(last):
        last[step] = cv2.max(cv2.LUT(screen, keys), cv2.LUT(earlier[step], only_hidden))
    background, steadiness = commonest(last, np.arange(0, len(last), SAMPLED))
    scenery = np.where(steadiness >= STEADY, background, NO_KEY)
    areas = _histograms(last).sum(1)[:, : len(colours)]  # by step and key
    locator, turns = None, False
    if centred:
        shown, flow = flows(last, background, len(colours))
        found = find_player(last, actions, shown, flow, background, steadiness, areas)
        turns = found is None and scene_turns(flow, actions)
        if found:
            locator = found.locator
            scenery[found.resting_places] = NO_KEY
            if hidden:  # a game that flickers also draws its player in turn with other things
                hidden |= set(locator.keys)
    roles, has_repainted = find_roles(last, areas, scenery, locator)
    scrolls = bool(locator and locator.follows_both_ways)
    if scrolls:  # no background is taken from such a view's frames
        scenery = _without_specks(scenery)
    spans = _SPANS[(locator.follows[0], locator.follows[1]) if locator else (False, False)]
    rows, columns = map(_borders, size, last.shape[1:], spans, _ATARI_SIDES)
    codes = _codes(
        colours,
        counts[colours],
        locator.keys if locator else [],
        marks_levels=scrolls and has_repainted,
    )
    return View(
        screen=list(last.shape[1:]),
        colours=colours.tolist(),
        packed_codes=pack(codes),
        packed_scenery=pack(scenery),
        rows=rows,
        columns=columns,
        locator=locator,
        hidden=sorted(hidden),
        turns=turns,
        roles=roles,
    )
