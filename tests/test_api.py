import importlib
import random
import re
import shlex
import signal
from collections import defaultdict
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import gymnasium
import nbformat
import numpy as np
import pytest
import torch
import yaml
from nbclient import NotebookClient
from tensorboard.backend.event_processing.event_accumulator import EventAccumulator

import agent
from agent.memory import Replay
from agent.parts import Learner
from helpers import (
    CARTPOLE,
    KEYS,
    ROOT,
    SMALL,
    assert_same_run,
    doc_blocks,
    lines,
    snapshots,
    start,
    weights,
)


@pytest.fixture
def example(monkeypatch):
    monkeypatch.syspath_prepend(ROOT / "examples")
    return importlib.import_module


def test_the_function_the_command_and_the_runs_config_give_the_same_weights(cli):
    run = agent.train(**KEYS, steps=400, lr=0.002, run="function")
    cli("train", *CARTPOLE, "steps=400", "lr=0.002", "run=command")
    cli("train", "recipe=function/config.yaml", "run=again")
    assert_same_run("function", "command")
    assert_same_run("function", "again")
    assert (run.folder, run.step, run.finished) == (Path("function"), 400, True)
    assert run.episodes == len(lines("function", "episode"))
    assert (
        agent.evaluate(run.folder, seed=3).scores
        == cli("eval", "checkpoint=command", "seed=3").out["scores"]
    )


def test_callbacks_get_every_record_and_may_stop_a_run_that_then_resumes_exactly():
    seen = []
    stopped = agent.train(
        **KEYS, steps=600, run="a", callbacks=[seen.append, lambda r: r["step"] < 300]
    )
    assert seen == stopped.metrics()
    assert 300 <= stopped.step < 600 and not stopped.finished
    agent.train(resume="a")
    assert_same_run("a", agent.train(**KEYS, steps=600, run="b").folder)


def test_training_leaves_the_caller_as_it_was_and_works_in_a_thread():
    def surroundings():
        return (
            signal.getsignal(signal.SIGINT),
            torch.get_num_threads(),
            torch.get_rng_state().tolist(),
        )

    before = surroundings()
    agent.train(**KEYS, steps=200, threads=2, run="main")
    assert surroundings() == before
    with ThreadPoolExecutor() as pool:
        pool.submit(agent.train, **KEYS, steps=200, threads=2, run="thread").result()
    assert weights("main") == weights("thread")


@pytest.mark.parametrize(
    ("keys", "cause"),
    [
        ({"lr": -1}, "lr=-1"),
        ({"memory": {"capacty": 5}}, "memory.capacity"),
        ({"loss": {"kind": dict}}, "no subclass"),
        ({"callbacks": [3]}, "callbacks"),
        ({"schedule": {"lr": {"end": 0, "shape": "geometric"}}}, "cannot reach 0"),
    ],
)
def test_wrong_input_is_a_user_error_and_leaves_nothing(keys, cause):
    with pytest.raises(agent.UserError, match=cause):
        agent.train(**KEYS | keys)
    assert not list(Path().iterdir())


def test_new_priorities_reach_the_memory():
    class Telling(Learner):
        def loss(self, batch):
            return super().loss(batch)._replace(priority=0.25 + batch.action / 4)

    run = agent.train(**KEYS, steps=400, learner=Telling)
    memory = Replay.load(snapshots(run.folder)[-1] / "memory")
    priorities, actions = memory.priorities(memory.ids()), memory.get(memory.ids()).action
    drawn = priorities < 0.99
    assert drawn.mean() > 0.5
    np.testing.assert_allclose(priorities[drawn] ** 2, 0.25 + actions[drawn] / 4, atol=1e-4)


@pytest.mark.parametrize(
    ("keys", "metric"),
    [
        ({"loss.kind": "qr_dqn:QuantileRegression"}, "quantile_spread"),
        ({"learner": "resets:Resetting", "learner_kwargs.every": 15}, "resets"),
        ({"learner": "curiosity:Curious", "learner_kwargs.inputs": 4}, "prediction_error"),
        ({"optimizer.kind": "torch.optim:NAdam", "optimizer.kwargs.eps": 1e-6}, "loss"),
        ({"schedule": {"lr": {"end": 0, "steps": 400}, "n_step": {"end": 2, "steps": 400}}}, "lr"),
    ],
)
def test_a_users_part_resumes_exactly_and_its_metrics_are_logged(example, keys, metric):
    agent.train(**KEYS, **keys, steps=600, run="unbroken")
    agent.train(**KEYS, **keys, steps=300, run="broken")
    agent.train(resume="broken", steps=600)
    assert_same_run("broken", "unbroken")
    assert metric in lines("broken", "progress")[-1]
    assert f"train/{metric}" in EventAccumulator("broken/tensorboard").Reload().Tags()["scalars"]


def test_all_that_a_learner_keeps_is_resumed():
    class Hoarder(Learner):
        def __init__(self, *arguments):
            self.calls = 0
            super().__init__(*arguments)
            self.last, self.counts = None, defaultdict(lambda: defaultdict(int))

        def loss(self, batch):
            self.calls += 1
            self.lr *= 0.99
            self.counts[0][self.calls] += 1
            bonus = self.last.reward / self.calls if self.last else 0
            bonus += np.random.random() + random.random()
            self.last = batch
            return super().loss(batch._replace(reward=batch.reward + bonus))

    agent.train(**KEYS, learner=Hoarder, steps=400, run="unbroken")
    agent.train(resume=agent.train(**KEYS, learner=Hoarder, steps=200, run="broken"), steps=400)
    assert_same_run("broken", "unbroken")


def test_wrappers_from_one_factory_stay_apart():
    def times(factor):
        return lambda env: gymnasium.wrappers.TransformReward(env, lambda reward: factor * reward)

    run = agent.train(**KEYS, steps=0, wrappers=[times(2), times(3)])
    (env := agent.load(run).make_env()).reset()
    assert env.step(0)[1] == 6


def test_keywords_reach_the_users_code_as_they_were_given():
    given = {"pay": {0: 1.0, 1: (2, 3)}, "empty": {}, "files": {"a.txt": [{1: 2}]}, "text": "{a}"}
    received = []

    class Listener(Learner):
        def __init__(self, *arguments, **keywords):
            super().__init__(*arguments)
            received.append(keywords)

    agent.train(resume=agent.train(**KEYS, steps=0, learner=Listener, learner_kwargs=given))
    assert received == [given, given]


def test_keys_of_a_resume_outlive_a_failure_before_its_first_snapshot():
    def abandon(record):
        raise KeyboardInterrupt

    run = agent.train(**KEYS, steps=100)
    with pytest.raises(KeyboardInterrupt):
        agent.train(resume=run, steps=200, lr=0.0123, callbacks=[abandon])
    assert "lr: 0.0123" in (agent.train(resume=run).folder / "config.yaml").read_text()


def test_a_strangers_objective_runs_only_when_it_is_named(example):
    agent.train(**KEYS, steps=0, loss={"kind": example("qr_dqn").QuantileRegression}, run="run")
    _, err = start("eval", "checkpoint=run", cwd=Path.cwd()).communicate()
    assert "add loss.kind=qr_dqn:QuantileRegression" in err


def test_schedules_follow_the_budget():
    plans = {"lr": {"end": 0.0}, "gamma": {"end": 0.5}, "n_step": {"end": 1}}
    run = agent.train(
        **KEYS, steps=800, lr=0.002, gamma=0.9, n_step=9, log_every=400, schedule=plans
    )
    half = lines(run.folder, "progress")[0]
    assert (half["lr"], half["gamma"], half["n_step"]) == pytest.approx((0.001, 0.7, 5), rel=0.02)


@pytest.mark.parametrize(
    ("keys", "shares"),
    [
        ({"steps": 800}, [0.84, 0.61]),  # learning starts at step 120
        ({"steps": 1200}, [0.84, 0.61, 0.38]),
        ({"steps": 800, "schedule.lr.end": 0.002}, [1, 1]),
    ],
)
def test_a_decay_with_steps_of_its_own_ignores_the_budget(keys, shares):
    keys |= {"lr": 0.002, "schedule.lr.share": 0.2, "schedule.lr.steps": 1400, "log_every": 400}
    run = agent.train(**KEYS, **keys)
    rates = [line["lr"] / 0.002 for line in lines(run.folder, "progress")]
    assert rates == pytest.approx(shares, abs=0.01)


def test_recipe_files_groups_and_folders_compose(cli):
    def resolved(*words):
        return yaml.safe_load(cli("train", *words, "--cfg", "job", as_json=False).out)

    Path("mine.yaml").write_text("recipe: Rainbow\nenvs: 3\nbatch_size: ${envs}\n")
    mine = resolved("env=Pong", "recipe=mine.yaml", "envs=7", "optimizer=adamw", "ema=0.1")
    assert (mine["batch_size"], mine["loss"]["kind"], mine["ema"]) == (7, "categorical", 0.1)
    assert mine["optimizer"]["weight_decay"] == 0.1
    Path("mine.yaml").write_text("defaults: [per, {override /loss: quantile}, _self_]")
    mine = resolved("env=Pong", "recipe=mine.yaml", "loss.double=false", "network.shared_bias=no")
    assert (mine["recipe"], mine["loss"]["kind"]) == ("per", "quantile")
    Path("conf/network").mkdir(parents=True)
    Path("conf/network/wide.yaml").write_text("hidden: 999\n")
    wide = resolved("env=Pong", "network=wide", "--config-dir", "conf")
    assert (wide["network"]["hidden"], wide["network"]["trunk"]) == (999, "motion")
    assert not Path("checkpoints").exists()


def test_a_key_without_effect_is_named(cli):
    assert "loss.tau has no effect" in cli("train", *CARTPOLE, "loss.tau=1", "--cfg", "job").err
    recurrent = cli("train", "env=Pong", "recipe=recurrent", "loss.shift=2", "--cfg", "job")
    assert "loss.shift has no effect" in recurrent.err


def test_the_examples_are_short_and_use_public_names_only():
    for path in (ROOT / "examples").glob("*.py"):
        text = path.read_text().splitlines()
        ours = {line.split()[1] for line in text if line.startswith(("import agent", "from agent"))}
        assert len(text) <= 80 and ours <= {"agent", "agent.parts", "agent.memory"}, path


def test_the_search_example_prunes(example, monkeypatch):
    optuna = pytest.importorskip("optuna")
    study = optuna.create_study(pruner=optuna.pruners.ThresholdPruner(lower=1000))
    study.optimize(example("optuna_search").objective, n_trials=1)
    (trial,) = study.trials
    assert (trial.state.name, list(trial.intermediate_values)) == ("PRUNED", [2000])


def test_the_notebook_shows_a_bar_a_report_and_a_video():
    text = (
        (ROOT / "examples/first_study.ipynb")
        .read_text()
        .replace("4000", "400")
        .replace("2000", "200")
    )
    notebook = NotebookClient(nbformat.reads(text, 4)).execute()
    training, report, video = (cell.outputs for cell in notebook.cells if cell.cell_type == "code")
    assert "100%|" in "".join(each.get("text", "") for each in training)
    assert "image/png" in report[-1].data["text/html"] and "<video" in video[-1].data["text/html"]


def test_the_python_page_runs():
    names = {}
    exec(doc_blocks("docs/python.md", "python")[0], names)
    assert names["player"].q_values().shape == (2,)


@pytest.mark.parametrize("page", ["docs/extending.md", "docs/environments.md"])
def test_the_pages_on_your_own_code_run(cli, monkeypatch, page):
    for block in doc_blocks(page, "python"):
        Path(block.splitlines()[0].removeprefix("# ")).write_text(block)
    monkeypatch.syspath_prepend(Path.cwd())
    for command in "".join(doc_blocks(page, "sh")).splitlines():
        words = shlex.split(command)[1:]
        shorter = [*SMALL, "steps=320"] if words[0] == "train" else ["episodes=1"]
        result = cli(*words, *shorter).out
        assert result.get("updates") or result["scores"]


@pytest.mark.parametrize("page", ["docs/tutorial.md", "docs/teaching.md"])
def test_the_lessons_of_the_manual_run(cli, monkeypatch, page):
    monkeypatch.setenv("MINARI_DATASETS_PATH", str(Path("minari").absolute()))
    briefer = {r"(steps=\d+)k": r"\g<1>0", r"updates=\d+": "updates=5", ",2,3": "", ",0.0001": ""}
    commands = "".join(doc_blocks(page, "sh"))
    for long, short in briefer.items():
        commands = re.sub(long, short, commands)
    for words in (shlex.split(command)[1:] for command in commands.splitlines()):
        taught = ["imitation.updates=5"] * any("demonstrations" in word for word in words)
        brief = ["cores=1", "warmup=40"] if words[0] == "train" else []
        result = cli(*words, *brief, *taught).out
        assert result and result.get("updates") != 0
