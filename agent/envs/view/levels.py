"""Recolouring another level, so that its colours get the codes of the roles that they play.

A role is vacant when its own colour has all but left the screen. The ground's then goes to the
commonest colour, and any other to the newcomer whose area is nearest to the role's usual one.
While the scenery stays, a thing's new colour is news, such as a ghost that can be eaten. So then
only the player's role is taken, and under a code of its own.
"""

import numpy as np

from agent.core.jit import inlined, vectorized
from agent.envs.view.data import KEYS, KNOWN_KEYS, NO_KEY, OWN_KEYS, Locator, Roles

VACANT = 4  # times fewer pixels than usual, at which a colour has left its role
NEWCOMER = 2  # times more pixels than it ever had, at which a known colour is free for a new role
ALIKE = 1024  # the likeness of equal areas, in whole numbers
_MOST_ROLES = 12  # beside the ground's and the player's. ONNX spells out the steps for each
_STEADY_AREA = 2  # a role's greatest area over its least. Enemies that are shot vary more
_STRAY_PIXELS = 2  # on a screen. A colour with fewer off the scenery is nothing but scenery
_LEAST_SCENERY = 0.01  # of the screen. Less may be a score, or a count of lives
_REPAINTED = 0.03  # of a colour's scenery and time. Passing things cover less of it
_SAMPLED = 10  # steps from one screen that is looked at to the next


def find_roles(
    screens: np.ndarray, areas: np.ndarray, scenery: np.ndarray, player: Locator | None
) -> tuple[Roles, bool]:
    """From the survey's screens of keys, their pixels by step and key, and the scenery's map.

    Also gives whether play repaints any colour.
    """
    sampled = screens[::_SAMPLED]
    # By the key of the scenery, and the key that showed there: the pixels on an average screen.
    covers = np.zeros((KEYS, KEYS))
    row_starts = scenery.astype(np.int32) * KEYS
    for screen in sampled:
        pairs = row_starts + screen
        covers += np.bincount(pairs.ravel(), minlength=KEYS**2).reshape(KEYS, KEYS) / len(sampled)
    in_place = covers.diagonal()
    is_only_scenery = covers.sum(0) - in_place < _STRAY_PIXELS

    least, usual, most = np.percentile(areas, [10, 50, 95], axis=0).astype(int)
    is_repainted = _repainted(covers)[: len(usual)]
    is_role = (least > 0) & (most <= _STEADY_AREA * least) & ~is_repainted
    is_scenery = (in_place[: len(usual)] > usual / 2) & (usual > _LEAST_SCENERY * scenery.size)
    of_player = [key for key in player.keys if key] if player else []
    if player:  # who is often away between lives
        usual[player.keys] = player.areas
    by_area = [key for key in np.argsort(-usual, kind="stable").tolist() if key]
    others = [key for key in by_area if is_role[key] and key not in of_player][:_MOST_ROLES]
    of_scenery = [0, *(key for key in others if is_scenery[key])]
    things = [key for key in by_area if key in {*of_player, *others} and key not in of_scenery]
    keys = [*of_scenery, *things]
    shown_as = [KNOWN_KEYS + key if key and is_only_scenery[key] else key for key in keys]
    alone = [KNOWN_KEYS + key if key in of_player else NO_KEY for key in things]
    roles = Roles(
        keys=keys,
        areas=usual[keys].clip(1).tolist(),
        shown_as=shown_as,
        shown_alone=shown_as[: len(of_scenery)] + alone,
        of_scenery=len(of_scenery),
        most=most.tolist(),
    )
    return roles, bool(is_repainted.any())


def _repainted(covers: np.ndarray) -> np.ndarray:
    """By key: whether play turns it into another colour in its place, or another into it.

    Areas cannot tell two such colours apart, so they would change roles halfway through a level.
    """
    shares = covers[:KNOWN_KEYS, :KNOWN_KEYS] / covers[:KNOWN_KEYS].sum(1, keepdims=True).clip(1)
    np.fill_diagonal(shares, 0)
    shares[0], shares[:, 0] = 0, 0  # the ground
    replaces = shares > _REPAINTED
    return np.asarray(replaces.any(0) | replaces.any(1))


@inlined
def least_likeness(shown_as: int) -> int:
    """Things keep about their size from level to level. The scenery may change far more."""
    return ALIKE // 4 if shown_as >= KNOWN_KEYS else ALIKE // 2


@vectorized
def recolour(
    keys: np.ndarray,
    counts: np.ndarray,
    roles: np.ndarray,
    of_scenery: int,
    most: np.ndarray,
    colours: np.ndarray,
) -> np.ndarray:
    """`keys` itself, or a copy in which newcomers fill the vacant roles.

    `counts` are its pixels by key. Each row of `roles` has the first four fields of `Roles`.
    """
    is_any_vacant = False
    for role in range(len(roles)):
        key, usual, _, shown_alone = roles[role]
        if shown_alone != NO_KEY and VACANT * counts[key] < usual:
            is_any_vacant = True
    if not is_any_vacant:
        return keys

    present = np.flatnonzero(counts)
    areas, shown = counts[present].astype(np.int64), present.copy()
    is_free = np.ones(len(present), np.bool_)
    for at, key in enumerate(present):
        if key < len(most):
            is_free[at] = areas[at] > NEWCOMER * most[key]
    is_new_level = False
    for role in range(len(roles)):
        key, usual, shown_as, shown_alone = roles[role]
        successor = shown_as if is_new_level else shown_alone
        is_holder = (present == key) & (shown == key)
        if successor == NO_KEY or VACANT * areas[is_holder].sum() >= usual:
            continue
        if key == 0:
            best = areas.argmax()
        else:
            likeness = ALIKE * np.minimum(areas, usual) // np.maximum(areas, usual) * is_free
            best = likeness.argmax()
            if likeness[best] < least_likeness(shown_as):
                continue
        # What is left of the old colour must not share a code with its successor.
        shown[is_holder], is_free[is_holder] = OWN_KEYS + colours[key], True
        shown[best], is_free[best] = successor, False
        is_new_level = is_new_level or role < of_scenery

    before = keys.reshape(-1)
    after = before.copy()
    for changed in np.flatnonzero(shown != present):
        old, new = np.uint16(present[changed]), np.uint16(shown[changed])
        for pixel in range(len(before)):
            after[pixel] = new if before[pixel] == old else after[pixel]
    return after.reshape(keys.shape)
