import json
import shutil
from pathlib import Path

import numpy as np
import pytest
from safetensors.numpy import load
from tensorboard.backend.event_processing.event_accumulator import EventAccumulator

from agent.config import composition
from agent.config.schedules import ChanceSchedule
from agent.core.state import load_state
from agent.memory import Replay
from agent.networks.compiled import chain
from agent.training import saving
from helpers import (
    ATARI,
    CARTPOLE,
    PONG,
    ROOT,
    assert_same_run,
    flip_byte,
    lines,
    snapshots,
    weights,
)

PAPER = (
    "env=Breakout",
    *ATARI,
    "game.height=44",
    "game.width=44",
    "update_every=20",
    "batch_size=2",
    "envs=1",
)
CASES = {
    "a wrapper that forgets nothing": (
        200,
        *("env=Assault", *ATARI, "envs=1", "sticky=0", "game.max_steps=80"),
        "wrappers=[gymnasium.wrappers:ClipReward(max_reward=1)]",
    ),
    "wrappers with statistics": (
        300,
        *CARTPOLE,
        "wrappers=[gymnasium.wrappers:NormalizeObservation,gymnasium.wrappers:NormalizeReward]",
    ),
    "during warm-up": (90, *PONG, "game.max_steps=40"),
    "wrapped, rank, compressed": (400, *PONG, "memory.sampler=rank", "memory.frames=compressed"),
    "uniform, with a worker": (200, *PONG, "memory.sampler=uniform", "cores=2"),
    "qbert": (300, "env=Qbert", *ATARI, "sticky=0.25"),
    "schedules": (
        300,
        *CARTPOLE,
        *("schedule.lr.end=1e-5", "schedule.lr.steps=400", "optimizer.weight_decay=0.1"),
        *("schedule.gamma.end=0.9", "schedule.gamma.steps=400"),
        *("schedule.n_step.end=8", "schedule.n_step.steps=400"),
    ),
    "recurrent, with masks": (300, *CARTPOLE, "env=Taxi", "recipe=recurrent", "batch_size=32"),
    "masks": (300, *CARTPOLE, "env=Taxi", "game.max_steps=50"),
    "with evaluations": (700, *CARTPOLE, "eval.every=300", "update_every=2.7", "sticky=0.1"),
    **{
        recipe: (160, *PAPER, f"recipe={recipe}", "target_every=4", "epsilon.steps=50")
        for recipe in set(composition.names_in("recipe")) - {"quick", "vector", "board", "offline"}
    },
}


# In these, the environments have a state of their own, which must reach a worker too.
IN_A_WORKER = ("a wrapper that forgets nothing", "wrappers with statistics", "qbert", "masks")


@pytest.mark.parametrize("case", sorted(CASES))
def test_a_resumed_run_equals_an_unbroken_one(cli, case):
    half, *words = CASES[case]
    whole = cli("train", *words, f"steps={2 * half}", "run=whole").out
    cli("train", *words, f"steps={half}", "run=halves")
    cores = 2 if case in IN_A_WORKER else 1
    halves = cli("train", "resume=halves", f"steps={2 * half}", f"cores={cores}")
    assert halves.out["updates"] == whole["updates"] > 0
    assert "Warning" not in halves.err
    assert_same_run("whole", "halves")


DEFAULT = ("warmup=1500", "eval.every=0", "epsilon.steps=200", "memory.capacity=3000")
DEFAULT += (
    "memory.frames=compressed",
    "target_every=8",
    "envs=8",
    "device=cpu",
    "game.max_steps=60",
)


@pytest.mark.parametrize(
    ("words", "view"),
    [
        (("env=Qbert", "game.max_steps=220"), "follows the player"),
        (("env=Breakout", "warmup=500", "learner=resets:Resetting", "learner_kwargs.every=9"), ""),
        (("env=Pong", "warmup=200", "recipe=recurrent", "batch_size=64", "network.hidden=32"), ""),
    ],
    ids=["centred", "a user's learner", "recurrent"],
)
def test_the_default_gives_the_same_weights_on_any_cores_and_across_a_resume(
    cli, monkeypatch, words, view
):
    monkeypatch.syspath_prepend(ROOT / "examples")
    steps = int(dict(word.split("=") for word in (*DEFAULT, *words))["warmup"]) + 400
    assert view in cli("train", *DEFAULT, *words, "cores=1", f"steps={steps}", "run=whole").err
    cli("train", *DEFAULT, *words, "cores=2", "threads=4", f"steps={steps - 200}", "run=halves")
    waiting = load_state(snapshots("halves")[-1] / "state.zst")["trainer"]["learner"]["waiting"]
    assert "recipe=recurrent" in words or len(waiting[0]) == 2 * chain.SHARD
    code = [word for word in words if word.startswith("learner=")]
    halves = cli("train", "resume=halves", "cores=1", "threads=2", f"steps={steps}", *code)
    assert "Warning" not in halves.err and halves.out["updates"] > 10
    assert_same_run("whole", "halves")


def test_demonstrations_give_the_same_weights_on_any_threads(cli, pong_run):
    words = (
        *PONG,
        f"demonstrations={pong_run}",
        "imitation.updates=3",
        "batch_size=80",
        "steps=200",
    )
    for threads in (1, 3):
        cli("train", *words, f"threads={threads}", f"run={threads}")
    assert weights("1") == weights("3")


def test_seeds_decide_the_weights_and_zero_is_a_seed(cli):
    for run, seed in (("a", 0), ("b", 0), ("c", 1)):
        cli("train", *CARTPOLE, "steps=300", f"seed={seed}", f"run={run}")
    assert weights("a") == weights("b") != weights("c")


@pytest.mark.parametrize("kind", ["adam", "torch.optim:Adam"])
def test_a_resume_can_turn_weight_decay_off(cli, kind):
    words = (*CARTPOLE, f"optimizer.kind={kind}")
    cli("train", *words, "steps=300", "run=never")
    cli("train", *words, "optimizer.weight_decay=0.5", "steps=60", "run=dropped")  # no update yet
    cli("train", "resume=dropped", "optimizer.weight_decay=0", "steps=300")
    assert weights("dropped") == weights("never")


def test_evaluating_and_saving_do_not_touch_training(cli, cartpole_run):
    cli("train", *CARTPOLE, "steps=1200", "snapshot.every=0", "run=plain")
    assert weights("plain") == weights(cartpole_run)


@pytest.mark.parametrize(
    ("words", "kept"),
    [
        ((), [296, 300]),
        (("snapshot.keep=1",), [300]),
        (("snapshot.every=100", "snapshot.keep=3"), [100, 200, 300]),
    ],
)
def test_the_clock_saves_a_slow_run_and_pushes_out_no_other_snapshot(cli, monkeypatch, words, kept):
    cli("train", *CARTPOLE, "steps=300", "run=plain")
    monkeypatch.setattr(saving, "UNSAVED_SECONDS", 0)
    monkeypatch.setattr(saving, "_WORK_PER_SAVE", 0)
    seen, prune = [], saving.snapshots.prune
    monkeypatch.setattr(saving.snapshots, "prune", lambda *given: seen.append(prune(*given)))
    cli("train", *CARTPOLE, "steps=300", *words, "run=timed")
    assert len(seen) == 300 // 4
    assert [int(each.name[5:]) for each in snapshots("timed")] == kept
    assert weights("timed") == weights("plain")


@pytest.fixture
def run(cartpole_run):
    return Path(shutil.copytree(cartpole_run, "run"))


def curve(run, tag):
    return [event.step for event in EventAccumulator(f"{run}/tensorboard").Reload().Scalars(tag)]


@pytest.mark.parametrize(
    "name", ["weights.safetensors", "state.zst", "memory/frames.zst", "manifest.json"]
)
@pytest.mark.parametrize("damage", [flip_byte, Path.unlink])
def test_a_damaged_snapshot_is_set_aside_for_the_one_before(cli, cartpole_run, run, name, damage):
    damage(snapshots(run)[-1] / name)
    assert name in cli("train", "resume=run").err
    assert_same_run(run, cartpole_run)
    assert len(list(run.glob("damaged-step-*"))) == 1
    assert curve(run, "episode/score") == [line["step"] for line in lines(run, "episode")]


def test_with_no_good_snapshot_nothing_is_touched(refused, run):
    for snapshot in snapshots(run):
        flip_byte(snapshot / "state.zst")
    before = sorted(run.rglob("*"))
    assert "No good snapshot" in refused("train", "resume=run")
    assert sorted(run.rglob("*")) == before


def test_a_newer_format_is_named_as_such(refused, run):
    path = snapshots(run)[-1] / "manifest.json"
    path.write_text(json.dumps(json.loads(path.read_text()) | {"format_version": 99}))
    assert "newer format" in refused("train", "resume=run")
    assert len(snapshots(run)) == 2


@pytest.mark.parametrize(
    ("word", "named"),
    [
        ("env=Acrobot-v1", "env=CartPole-v1"),
        ("game.height=50", "game.height"),
        ("memory.capacity=5k", "memory.capacity"),
        ("network.dueling=false", "network.dueling"),
        ("gamma=9.9", "gamma=9.9"),
        ("bach_size=3", "batch_size"),
        ("ema=0", "ema"),
    ],
)
def test_a_resume_refuses_what_cannot_change(refused, run, word, named):
    assert named in refused("train", "resume=run", word)


def test_a_resume_refuses_a_changed_action_set(cli, refused, monkeypatch):
    import toy_envs

    cli("train", *CARTPOLE, "env=toy_envs:Toy-v0", "steps=20", "run=run")
    monkeypatch.setattr(toy_envs.Toy, "get_action_meanings", lambda _: list("xyz"), raising=False)
    assert "x, y, z" in refused("train", "resume=run", "env=toy_envs:Toy-v0")


def test_learning_settings_may_change_and_are_inherited(cli, run):
    cli("train", "resume=run", "steps=1300", "lr=0.5e-3", "gamma=0.9", "batch_size=4")
    cli("train", "resume=run", "steps=1400")
    assert "lr: 0.0005" in (run / "config.yaml").read_text()
    assert Replay.load(snapshots(run)[-1] / "memory").gamma == 0.9


def test_an_older_or_copied_snapshot_starts_a_new_folder(cli, run):
    before = (run / "metrics.jsonl").read_bytes()
    older = cli("train", f"resume={snapshots(run)[0]}").out["run"]
    assert_same_run(older, run)
    shutil.copytree(snapshots(run)[0], "elsewhere")
    copied = cli("train", "resume=elsewhere").out["run"]
    assert weights(copied) == weights(run)
    assert Path(older).parent == Path(copied).parent == Path("checkpoints") and older != copied
    assert (run / "metrics.jsonl").read_bytes() == before


def test_init_takes_weights_alone(cli, refused, run):
    started = cli("train", "init=run/best", "steps=0", "eval.every=0", "run=new").out
    assert (started["step"], started["updates"]) == (0, 0)
    assert weights("new") == (run / "best/weights.safetensors").read_bytes()
    assert "is for CartPole-v1" in refused("train", "init=run", "env=Acrobot-v1")
    assert "init=" in refused("train", "resume=run/best")


def test_an_environment_that_ignores_its_seed_starts_new_games(cli):
    toy = ("env=toy_envs:Toy-v0", "env_kwargs.seeded=false")
    cli("train", *CARTPOLE, *toy, "steps=20", "run=run")
    assert "4 of 4 episodes" in cli("train", "resume=run", toy[0], "steps=40").err


def test_a_full_disk_leaves_the_last_snapshot(cli, run, monkeypatch):
    def full(*_):
        raise OSError(28, "No space left on device")

    with monkeypatch.context() as patch:
        patch.setattr("agent.memory.storage.save_frames", full)
        message = cli("train", "resume=run", "steps=1300", status=1).err
    assert "No space left" in message and "step-000001200" in message
    assert not list(run.glob(".*partial"))
    assert cli("train", "resume=run", "steps=1300").out["step"] == 1300


def test_a_diverging_learner_names_the_snapshot_that_stands(cli, run):
    message = cli("train", "resume=run", "steps=3000", "lr=1e30", status=1).err
    assert "NaN" in message and "step-000001200" in message


def test_a_raising_environment_names_the_snapshot_that_stands(cli):
    toy = ("env=toy_envs:Toy-v0", "env_kwargs.fail_at=60", "snapshot.every=100", "run=run")
    message = cli("train", *CARTPOLE, *toy, status=1).err
    assert "robot fell over" in message and snapshots("run")[-1].name in message
    assert snapshots("run")[-1].name > "step-000000200"


def test_a_version_1_snapshot_opens_whole(cli):
    fixture = ROOT / "tests/fixtures/snapshot-v1"
    described = cli("inspect", f"checkpoint={fixture}").out
    assert (described["format_version"], described["step"]) == (1, 200)
    assert len(cli("eval", f"checkpoint={fixture}", "episodes=1").out["scores"]) == 1
    assert len(Replay.load(fixture / "memory")) == described["memory"]["size"] > 0
    resumed = cli("train", f"resume={fixture}", "steps=240", "eval.every=0").out
    assert resumed["updates"] > described["updates"] > 0


def test_schedules():
    beta = ChanceSchedule(start=0.4, end=1, steps=1000).at
    assert [beta(step) for step in (0, 500, 5000)] == pytest.approx([0.4, 0.7, 1])
    falling = ChanceSchedule(start=1, end=0.5, steps=10, shape="exponential", off_after=20).at
    assert [falling(step) for step in (10, 20)] == pytest.approx([0.68394, 0], abs=1e-5)


def test_a_requeued_branch_goes_on_in_its_own_folder(cli, run):
    words = ("train", f"resume={snapshots(run)[0]}", "run=branch", "steps=800")
    cli(*words)
    Path("branch/metrics.jsonl").write_text("\n")  # as if killed before its end
    assert "Resuming from branch" in cli(*words).err


def test_a_raised_limit_outlives_a_failure_before_the_next_snapshot(cli, run):
    cli("train", "resume=run", "steps=1300", "lr=1e30", status=1)
    assert cli("train", "resume=run").out["step"] == 1300


def test_init_on_another_game_learns_its_background(cli, pong_run):
    words = (f"init={pong_run}", "env=SpaceInvaders", *ATARI, "steps=120", "run=new")
    assert "another game" in cli("train", *words).err
    before, after = (load(weights(run))["trunk.0.background"] for run in (pong_run, "new"))
    assert not np.array_equal(before, after)
