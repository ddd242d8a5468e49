import cv2
import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from agent.envs import survey
from agent.envs.atari import AtariGame
from agent.envs.atari_screens import Viewed
from agent.envs.view import fitting
from agent.envs.view.data import KEYS, coarse
from agent.envs.view.preprocessor import Preprocessor
from helpers import probed


def fitted(game, steps=1500):
    spec = probed(game, height=42, width=42, max_pool=False)
    script = survey.actions(0, len(AtariGame(spec, 0).info().actions), steps)
    return survey.fit_view(spec, [0], script, centred=True)


@pytest.fixture(scope="module")
def freeway():
    return fitted("Freeway", 1000)


def test_the_view_follows_freeways_chicken(freeway):
    game, preprocessor, centres, heights = (
        AtariGame(probed("Freeway"), 0),
        Preprocessor(freeway),
        [],
        [],
    )
    game.reset(0)
    for _ in range(25):
        game.step(1)
        preprocessor.frame_of_rgb(game.ale.getScreenRGB())
        centres.append(preprocessor._borders[0][21])
        heights.append(int(game.ale.getRAM()[14]))  # the game's own record of how far it has come
    assert freeway.locator.follows == [True, False] and np.ptp(centres) > 20
    assert np.ptp(np.add(centres, heights)) <= 6


@pytest.mark.parametrize("game", ["Pong", "Breakout"])
def test_the_view_does_not_shake_with_a_paddle(game):
    view = fitted(game)
    assert view.locator is None and not view.turns


def test_the_view_follows_a_player_along_an_axis_on_which_it_moves_little():
    assert fitted("Jamesbond").locator.follows == [True, True]


def test_aliens_eggs_show_on_both_sides_though_each_screen_has_only_one():
    view, game = fitted("Alien", 600), AtariGame(probed("Alien"), 0)
    game.screens = Viewed(game.ale, view, pools_all=False)
    game.screens._preprocessor.frame = lambda keys: keys
    game.reset(0)
    shown = [game.step(0)[0] for _ in range(40)][-1]
    alone = view.keys[coarse(game.ale.getScreenRGB())]

    def eggs_by_side(keys):
        boxes = cv2.connectedComponentsWithStats((keys[:170] > 2).astype(np.uint8))[2]
        lefts = boxes[(boxes[:, 2:4] == [1, 2]).all(1), 0]
        return sorted([(lefts < 80).sum(), (lefts >= 80).sum()])

    assert eggs_by_side(alone)[0] < 5 and eggs_by_side(shown)[0] > 30


def test_pellets_that_random_play_never_reached_are_no_scenery_and_walls_are():
    view, game = fitted("MsPacman"), AtariGame(probed("MsPacman"), 0)
    game.reset(0)
    keys = view.keys[coarse(game.ale.getScreenRGB())][:170]
    _, patches, boxes, _ = cv2.connectedComponentsWithStats(np.uint8(keys == keys[2, 2]))
    pellets = np.flatnonzero((boxes[:, 2:4] == [4, 2]).all(1))
    is_scenery = keys == view.scenery[:170]
    assert len(pellets) > 140 and not is_scenery[np.isin(patches, pellets)].any()
    assert is_scenery[patches == patches[2, 2]].all()


def test_where_the_whole_screen_turns_the_view_stays_plain():
    view = fitted("BattleZone", 800)
    assert view.locator is None and view.turns


def test_a_colour_in_the_last_column_of_an_odd_screen_is_counted():
    screens = np.zeros((3, 20, 21), np.uint8)
    screens[:, 0, -1] = 1
    palette = np.arange(KEYS) + 500
    view = fitting.fit(screens, screens.copy(), palette, np.zeros(3, int), (10, 10), False)
    assert view.colours == [500, 501]


@settings(max_examples=10)
@given(st.integers(0, 999))
def test_each_cell_is_the_weighted_mean_of_its_pixels(freeway, seed):
    random, game = np.random.default_rng(seed), AtariGame(probed("Freeway"), 0)
    game.reset(seed)
    screen = game.ale.getScreenRGB()
    screen[random.random(screen.shape[:2]) < 0.01] = random.integers(256, size=3)
    frame = (preprocessor := Preprocessor(freeway)).frame_of_rgb(screen).reshape(3, 42, 42)
    keys = freeway.keys[coarse(screen)].astype(int)
    codes = freeway.codes[keys + KEYS * (keys == freeway.scenery)].astype(int)
    codes = np.pad(codes - [0, 0, 0, 1], [(300, 300), (300, 300), (0, 0)]) + np.array([0, 0, 0, 1])
    rows, columns = (each + 300 for each in preprocessor._borders)
    for row, column in np.ndindex(42, 42):
        cell = codes[rows[row] : rows[row + 1], columns[column] : columns[column + 1]].reshape(
            -1, 4
        )
        assert (
            frame[:, row, column].tolist()
            == (cell[:, 3] @ cell[:, :3] // cell[:, 3].sum()).tolist()
        )


def test_frames_that_skip_what_has_not_changed_equal_those_of_whole_screens(freeway):
    game = AtariGame(probed("Freeway"), 0)
    game.screens, preprocessor = Viewed(game.ale, freeway, pools_all=False), Preprocessor(freeway)
    assert (game.reset(0) == preprocessor.frame_of_rgb(game.ale.getScreenRGB())).all()
    for action in survey.actions(1, 3, 150).tolist():
        assert (game.step(action)[0] == preprocessor.frame_of_rgb(game.ale.getScreenRGB())).all()


def sightings(view, game, actions):
    preprocessor = Preprocessor(view)
    for action in actions:
        game.step(action)
        preprocessor.frame_of_rgb(game.ale.getScreenRGB())
        yield preprocessor.place


def test_freeways_chicken_is_seen_where_it_starts(freeway):
    (game := AtariGame(probed("Freeway"), 0)).reset(0)
    assert all(place and abs(place[0] - 191) < 3 for place in sightings(freeway, game, [0] * 5))


def test_an_igloo_in_one_of_frostbites_colours_is_not_taken_for_the_player():
    view, game = fitted("Frostbite"), AtariGame(probed("Frostbite"), 0)
    game.reset(0)
    (alone,) = sightings(view, game, [0])
    game.ale.setRAM(77, 15)  # the igloo's blocks
    *_, beside_it = sightings(view, game, [0] * 3)
    assert beside_it == pytest.approx(alone, abs=3)


def test_qberts_cube_tops_take_no_roles_and_its_sides_show_the_level():
    view, game = fitted("Qbert"), AtariGame(probed("Qbert"), 0)
    game.reset(0)
    list(sightings(view, game, [0] * 60))
    screen = game.ale.getScreenRGB()
    keys, found = view.keys[coarse(screen)], set()
    for key, colour in [(1, None), (1, (181, 83, 40)), (2, (132, 224, 252)), (2, (184, 70, 162))]:
        later = np.where(keys[..., None] == key, np.uint8(colour), screen) if colour else screen
        found.add(Preprocessor(view).frame_of_rgb(later).tobytes())
    assert len(found) == 4 and not {2, 3} & set(view.roles.keys)
