import zipfile
from pathlib import Path

import huggingface_hub
import numpy as np
import onnxruntime
import pytest
from torch import nn

import agent
from agent.checkpoint import archive, build, snapshots
from agent.envs.atari import AtariGame
from helpers import ATARI, CARTPOLE, flip_byte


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


def played(checkpoint, steps, **code):
    """Each step's observation and Q-values."""
    player, random = agent.load(checkpoint, **code), np.random.default_rng(0)
    env = player.make_env()
    observation, _ = env.reset(seed=0)
    for _ in range(steps):
        player.act(observation)
        yield observation, player.q_values()
        observation = env.step(int(random.integers(env.action_space.n)))[0]


WIDE = "env=cue_envs:Cue-v0 env_kwargs.form=wide warmup=20 game.height=42 game.width=40"
AGENTS = {
    "a plain view": "env=Pong",
    "a view that follows": "env=MsPacman warmup=1500 memory.capacity=2k",
    "the papers' grey": "env=Pong recipe=btr",
    "a screen that grows one way and shrinks the other": WIDE,
    "numbers": "env=CartPole-v1",
}


@pytest.mark.parametrize("case", AGENTS)
def test_onnx_gives_the_players_q_values_from_raw_observations(cli, case):
    words = AGENTS[case].split()
    steps = "steps=1600" if "follows" in case else "steps=130"
    trained = cli("train", *ATARI, "update_every=8", "batch_size=2", *words, steps, "run=run")
    assert trained.out["updates"] > 0
    err = trained.err
    assert ("follows the player" in err) == ("follows" in case)
    cli("export", "checkpoint=run", "to=agent.onnx")
    session = onnxruntime.InferenceSession("agent.onnx")
    (given,), (output,) = session.get_inputs(), session.get_outputs()
    assert given.name == ("observations" if "-v" in words[0] else "screens")
    steps, stack = 90 if "follows" in case else 8, given.shape[1]
    observations, q = map(np.array, zip(*played("run", steps, env=words[0][4:]), strict=True))
    assert (output.name, output.shape) == ("q", ["batch", q.shape[1]])
    padded = np.concatenate([np.zeros_like(observations[: stack - 1]), observations])
    found = [
        session.run(None, {given.name: padded[None, at : at + stack]})[0][0] for at in range(steps)
    ]
    # A resized pixel may round to the next grey level.
    np.testing.assert_allclose(found, q, atol=1e-4 if "view" in case else 1e-2)


def test_onnx_carries_a_recurrent_agents_state(cli):
    cli("train", *CARTPOLE, "recipe=recurrent", "game.stack=1", "steps=300", "run=run")
    cli("export", "checkpoint=run", "to=agent.onnx")
    session, state = onnxruntime.InferenceSession("agent.onnx"), np.zeros((1, 16), np.float32)
    for observation, q in played("run", 6):
        found, state = session.run(
            ["q", "next_state"], {"observations": observation[None, None], "state": state}
        )
        np.testing.assert_allclose(found[0], q, atol=1e-4)
    assert state.any()


def test_a_hub_repository_holds_an_agent_that_scores_what_its_card_says(
    cli, refused, cartpole_run, monkeypatch
):
    cli("export", f"checkpoint={cartpole_run}", "to=repository/")
    card = huggingface_hub.ModelCard.load("repository/README.md")
    (result,) = card.data.eval_results
    assert "CartPole-v1" in card.data.tags and Path("repository/replay.mp4").stat().st_size
    asked = []
    monkeypatch.setattr(
        huggingface_hub, "snapshot_download", lambda name, **_: asked.append(name) or "repository"
    )
    for checkpoint in ("repository", "hf://someone/pole"):
        scores = agent.evaluate(checkpoint).scores
        assert result.metric_value == f"{np.mean(scores):.2f} +/- {np.std(scores):.2f}"
    assert asked == ["someone/pole"]
    assert "overwrite=true" in refused("export", f"checkpoint={cartpole_run}", "to=repository/")
    assert "holds a run" in refused(
        "export", "checkpoint=repository", f"to={cartpole_run}/", "overwrite=true"
    )


def test_an_export_that_would_play_otherwise_is_not_written(refused):
    class Moody(nn.Flatten):
        def __init__(self, shape):
            super().__init__()

        def forward(self, stacks):
            return super().forward(stacks) * (50 if stacks.any() else -50)  # tracing keeps one way

    agent.train(env="CartPole-v1", steps=0, cores=1, network={"trunk": Moody}, eval={"every": 0})
    assert "would be off by" in refused("export", "to=agent.onnx")
    assert not list(Path().glob("*onnx*"))


@pytest.mark.parametrize("game", ["Pong", "Asteroids"])
def test_make_env_shows_the_player_just_what_training_saw(cli, game):
    cli("train", f"env={game}", *ATARI, "warmup=300", "sticky=0", "steps=0", "run=run")
    player, snapshot = agent.load("run"), snapshots.find("run", "checkpoint")
    env, ours = player.make_env(), AtariGame(build.env_spec(snapshot.settings, snapshot.info), 0)
    env.reset(seed=0)
    ours.rewind(env.game.mark())
    for action in np.random.default_rng(0).integers(6, size=60):
        player.act(env.step(action)[0])
        np.testing.assert_array_equal(player._actor.stacks[0, -1], ours.step(action)[0])


@pytest.mark.parametrize(("game", "count"), [("Pong", 0), ("Asteroids", 1)])
def test_act_speaks_only_where_the_stock_environment_hides_the_game(cli, recwarn, game, count):
    cli("train", f"env={game}", *ATARI, "warmup=300", "game.max_steps=300", "steps=0", "run=run")
    player, screen = agent.load("run"), np.zeros((210, 160, 3), np.uint8)
    player.act(screen), player.act(screen)
    assert sum("make_env" in str(each.message) for each in recwarn) == count
