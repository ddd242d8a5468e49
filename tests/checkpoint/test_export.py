import zipfile
from pathlib import Path

import numpy as np
import pytest

import agent
from agent.checkpoint import archive
from agent.envs.atari import AtariGame
from agent.envs.spec import EnvSpec
from helpers import ATARI, flip_byte


@pytest.fixture
def zipped(cli, cartpole_run):
    cli("export", f"checkpoint={cartpole_run}", "to=agent.zip")
    return Path("agent.zip")


def test_a_zip_is_taken_wherever_a_checkpoint_is(cli, cartpole_run, zipped):
    assert agent.evaluate(zipped).scores == agent.evaluate(cartpole_run).scores
    assert agent.load(zipped).act(np.zeros(4)) == agent.load(cartpole_run).act(np.zeros(4))
    assert cli("train", f"init={zipped}", "steps=8", "eval.every=0").out["step"] == 8
    with zipfile.ZipFile(zipped) as packed:
        assert packed.namelist() == ["manifest.json", "weights.safetensors"]
        assert cartpole_run.parent.name not in packed.read("manifest.json").decode()


def test_a_damaged_zip_is_refused(refused, zipped):
    flip_byte(zipped)
    assert "damaged" in refused("eval", f"checkpoint={zipped}")


@pytest.mark.parametrize("name", ["../escape", "/escape", "C:\\escape", "a\\..\\..\\escape"])
def test_a_zip_with_a_path_that_leaves_is_refused(refused, zipped, name):
    with zipfile.ZipFile(zipped, "a") as packed:
        packed.writestr(name, "")
    assert "leaves its folder" in refused("eval", f"checkpoint={zipped}")


def test_a_zip_that_unpacks_past_the_limit_is_refused(refused, zipped, monkeypatch):
    monkeypatch.setattr(archive, "LARGEST_CONTENT", 10**6)
    with zipfile.ZipFile(zipped, "a", zipfile.ZIP_DEFLATED) as packed:
        packed.writestr("zeros", bytes(2 * 10**6))
    assert "unpacks past the limit" in refused("eval", f"checkpoint={zipped}")


def played(checkpoint, steps):
    """Each step's observation and Q-values."""
    player = agent.load(checkpoint)
    env = player.make_env()
    observation, _ = env.reset(seed=0)
    for _ in range(steps):
        action = player.act(observation)
        yield observation, player.q_values()
        observation = env.step(action)[0]


@pytest.mark.parametrize("recipe", ["pretrained", "btr", "vector"])
def test_onnx_gives_the_players_q_values_from_raw_observations(cli, cartpole_run, recipe):
    runtime = pytest.importorskip("onnxruntime")
    checkpoint = {"pretrained": "pretrained/Pong", "vector": cartpole_run}.get(recipe, "run")
    if checkpoint == "run":
        cli("train", "env=Pong", f"recipe={recipe}", *ATARI, "steps=0", "run=run")
    cli("export", f"checkpoint={checkpoint}", "to=agent.onnx")
    session = runtime.InferenceSession("agent.onnx")
    (given,), (output,) = session.get_inputs(), session.get_outputs()
    assert given.name == ("observations" if recipe == "vector" else "screens")
    observations, q = map(np.array, zip(*played(checkpoint, 8), strict=True))
    assert (output.name, output.shape) == ("q", ["batch", q.shape[1]])
    stack = given.shape[1]
    stacks = np.array([observations[at - stack : at] for at in (6, 7, 8)])
    np.testing.assert_allclose(session.run(None, {given.name: stacks})[0], q[5:], atol=0.03)


def test_make_env_shows_the_player_just_what_training_saw(pong_run):
    player = agent.load(pong_run)
    env, game = player.make_env(), AtariGame(EnvSpec("Pong", height=42, width=40, noops=0), 0)
    env.reset(seed=0)
    game.rewind(env.game.mark())
    for action in np.random.default_rng(0).integers(6, size=60):
        player.act(env.step(action)[0])
        np.testing.assert_array_equal(player._stacker.current()[0, -1], game.step(action)[0])


def test_a_stock_environment_that_differs_from_training_is_named_once(pong_run):
    player, screen = agent.load(pong_run), np.zeros((210, 160, 3), np.uint8)
    with pytest.warns(UserWarning, match="make_env") as caught:
        player.act(screen), player.act(screen)
    assert len(caught) == 1
