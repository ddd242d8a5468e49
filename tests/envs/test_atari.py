import ale_py
import gymnasium
import numpy as np
import pytest
from gymnasium.wrappers import AtariPreprocessing

from agent.core.errors import UserError
from agent.envs import catalog, lookup, scores
from agent.envs.atari import GAMES, AtariGame
from agent.envs.emulator import Emulator
from agent.envs.spec import EnvSpec
from agent.envs.vector import VectorEnv
from helpers import probed


@pytest.mark.parametrize("name", ["Breakout", "Pong", "SpaceInvaders"])
def test_pixels_and_rewards_equal_gymnasiums(name):
    ours = AtariGame(EnvSpec(name, noops=1), seed=0)
    theirs = AtariPreprocessing(gymnasium.make(f"{name}NoFrameskip-v4"), noop_max=1)
    np.testing.assert_array_equal(ours.reset(0), theirs.reset(seed=0)[0])
    assert ours.info().actions == theirs.unwrapped.get_action_meanings()
    for action in np.random.default_rng(0).integers(4, size=110):
        frame, reward, ended, _ = ours.step(action)
        expected = theirs.step(action)
        np.testing.assert_array_equal(frame, expected[0])
        assert (reward, ended) == expected[1:3]


@pytest.mark.parametrize("name", ["Pong", "Seaquest", "Enduro", "Qbert"])
def test_a_colour_screen_gives_the_emulators_own_grey(name):
    game = AtariGame(EnvSpec(name, max_pool=False), seed=0)
    game.renders = []
    game.reset(0)
    for _ in range(40):
        frame = game.step(1)[0]
    from_colour = game.info().layout.to_frame(game.renders[-1], 84, 84)
    np.testing.assert_array_equal(from_colour, frame)


@pytest.mark.parametrize(
    "typed",
    [
        *("SpaceInvaders", "space_invaders", "SPACE-INVADERS", "Space Invaders"),
        *("ALE/SpaceInvaders-v5", "SpaceInvadersNoFrameskip-v4", "SpaceInvaders-v4"),
        *("SpaceInvadersDeterministic-v0", "ale_py:ALE/SpaceInvaders-v5"),
    ],
)
def test_every_spelling_takes_four_frames_a_step(typed):
    game = catalog.make_env(EnvSpec(lookup.canonical_name(typed)), 0, render=True)
    game.reset(0)
    game.renders.clear()
    game.step(0)
    assert (game.info().name, len(game.renders)) == ("SpaceInvaders", 4)


def test_gymnasiums_blackjack_is_not_ataris():
    names = [lookup.canonical_name(typed) for typed in ("Blackjack-v1", "blackjack", "cartpole")]
    assert names == ["Blackjack-v1", "Blackjack", "CartPole-v1"]


def test_roms_that_would_end_the_process_are_refused():
    assert len(GAMES) == 104
    with pytest.raises(UserError, match="two players"):
        lookup.canonical_name("joust")


def test_a_game_without_noop_can_start():
    emulator = Emulator(probed("Backgammon"), [0])
    assert "NOOP" not in emulator.env.info().actions
    assert emulator.step(0)[0].any()


def play_one_game(spec):
    emulator, random, rows = Emulator(spec, [0]), np.random.default_rng(0), []
    while not rows or not rows[-1][3]:
        rows.append(emulator.step(int(random.integers(4)))[1])
    return np.array(rows, float).T


@pytest.mark.parametrize(("life_loss", "terminals"), [(True, 5), (False, 1)])
def test_lost_lives_end_returns_but_not_games(life_loss, terminals):
    _, first, terminal, *_ = play_one_game(probed("Breakout", life_loss=life_loss))
    assert (first.sum(), terminal.sum()) == (1, terminals)


def test_scores_are_whole_games_unclipped():
    reward, *_, score, _, _, _ = play_one_game(probed("SpaceInvaders"))
    assert reward.max() > 1
    assert score[-1] == reward.sum()


def test_the_step_limit_cuts_a_game_without_ending_it():
    _, _, terminal, over, *_ = play_one_game(probed("Pong", max_steps=30))
    assert (len(over), terminal.sum()) == (31, 0)


def test_noop_starts_and_stickiness_change_the_game():
    def frames(seed, **spec):
        emulator = Emulator(probed("Pong", **spec), [seed])
        return b"".join(emulator.step(2 + step % 2)[0].tobytes() for step in range(40))

    assert frames(0, noops=0) == frames(1, noops=0) != frames(0, noops=0, sticky=0.25)
    assert frames(0) != frames(1)


@pytest.mark.parametrize("name", ["Qbert", "Tetris", "Breakout"])
def test_a_restored_emulator_goes_on_like_the_original(name):
    spec = probed(name, sticky=0.25, max_steps=90)
    original, restored = (VectorEnv(spec, 1, [3], workers=0) for _ in range(2))
    actions = np.random.default_rng(0).integers(4, size=300).tolist()
    for action in actions[:150]:
        step(original, action)
    assert restored.set_state(original.get_state()) == 0
    for action in actions[150:]:
        np.testing.assert_equal(step(restored, action), step(original, action))


def step(envs, action):
    envs.send(np.array([action]))
    return envs.collect()


def test_a_state_from_another_ale_release_starts_a_new_game(monkeypatch):
    envs = VectorEnv(probed("Pong"), 1, [0], workers=0)
    step(envs, 0)
    state = envs.get_state()
    monkeypatch.setattr(ale_py, "__version__", "99")
    assert envs.set_state(state) == 1
    assert step(envs, 0).first[0]


def test_freeways_modes_show_different_screens():
    def screens(mode):
        game = AtariGame(EnvSpec("Freeway", mode=mode, noops=0), seed=0)
        return game.reset(0).tobytes() + game.step(0)[0].tobytes()

    assert screens(0) == screens(0) != screens(3)


def test_a_score_counter_that_wraps_is_no_loss():
    """Asterix keeps six digits in three bytes of RAM. The test sets them just under a million."""
    game, random = AtariGame(EnvSpec("Asterix"), seed=0), np.random.default_rng(0)
    game.reset(0)
    for address, digits in zip((94, 95, 96), (0x99, 0x99, 0x50), strict=True):
        game.ale.setRAM(address, digits)
    assert game.step(0)[1] == 999_950
    while not (reward := game.step(int(random.integers(9)))[1]):
        pass
    assert (reward, game.score) == (50, 1_000_000)


def test_human_normalised_scores():
    assert scores.human_normalized("Breakout", 16.1) == pytest.approx(0.5)
    assert scores.human_normalized("CartPole-v1", 500) is None
    assert sum(scores.reference_scores(game) is not None for game in GAMES) == 57
