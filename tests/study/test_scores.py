import csv
import json
import shutil
from pathlib import Path

import pytest

from agent.memory import Replay
from helpers import ATARI, CARTPOLE, PONG, lines, snapshots

BRIEF = ("eval.every=1b", "eval.final_episodes=2")


def test_a_stalling_episode_lasts_to_the_frame_limit(cli):
    words = ("env=Breakout", *ATARI, "game.max_steps=27000", "actions=[[]]", "steps=0")
    cli("train", *words)
    result = cli("eval", "episodes=1")
    assert (result.out["met_limit"], result.out["cut"]) == (1, 0)
    assert "patience" not in result.out["protocol"]
    assert "1 of 1 episodes met the frame" in result.err


def test_games_that_the_user_cut_are_counted_and_never_best(cli):
    words = ("game.max_steps=27000", "eval.patience=20", "eval.epsilon=0", "steps=0", "run=run")
    cli("train", "env=Tennis", *ATARI, *BRIEF, *words)
    assert not Path("run/best").exists()
    assert (
        "2 of 2 evaluation episodes were cut short" in cli("report", "runs=run").out["cautions"][0]
    )


def test_runs_that_ended_by_minutes_are_reported_with_only_what_applied(cli):
    cli("train", "-m", *CARTPOLE, *BRIEF, "seed=1,2", "minutes=0.02", "run=study")
    report = cli("report", "runs=study").out
    assert report["games"]["CartPole-v1"]["runs"] == 2
    assert report["configurations"][0]["protocol"] == {
        "episodes": 2,
        "epsilon": 0,
        "max_steps": 500,
    }


def test_a_limit_on_an_evaluations_step_is_evaluated_once(cartpole_run):
    assert [line["step"] for line in lines(cartpole_run, "eval")] == [400, 800, 1200]


def test_all_18_actions_are_stored_and_a_missing_mode_is_refused(cli, refused):
    words = ("env=Freeway", *ATARI, "game.full_action_space=true", "steps=200", "run=run")
    assert "Choose from 0, 1, 2, 3, 4, 5, 6, 7." in refused("train", *words, "game.mode=9")
    cli("train", *words, "game.mode=3")
    memory = Replay.load(snapshots("run")[-1] / "memory")
    assert memory.get(memory.ids()).action.max() == 17


def test_atari5_follows_the_papers_formula_beside_published_agents(cli):
    cli("train", *PONG, *BRIEF, "steps=0", "run=model")
    # Each game's score is worth 9%, 99%, 999%, 9% and less than 0% of human: logs of 1, 2, 3, 1, 0.
    games = {
        "BattleZone": 2360 + 0.09 * (37187.5 - 2360),
        "DoubleDunk": -18.6 + 0.99 * (-16.4 + 18.6),
        "NameThisGame": 2292.3 + 9.99 * (8049 - 2292.3),
        "Phoenix": 761.4 + 0.09 * (7242.6 - 761.4),
        "Qbert": 0,
    }
    record, steps = json.loads(Path("model/run.json").read_text()), 1_000_000
    for game, score in games.items():
        shutil.copytree("model", run := Path("study", game))
        config = {"env": game, "steps": steps, "sticky": 0.25, "game.max_steps": 27_000}
        (run / "run.json").write_text(json.dumps(record | {"config": record["config"] | config}))
        evaluation = {"kind": "eval", "step": steps, "mean": score, "protocol": {}}
        end = {"kind": "end", "step": steps, "finished": True}
        (run / "metrics.jsonl").write_text(f"{json.dumps(evaluation)}\n{json.dumps(end)}\n")
    report = cli("report", "runs=study", "to=table.csv").out
    by_hand = 10 ** (0.3820 * 1 + 0.0679 * 2 + 0.3108 * 3 + 0.1241 * 1) - 1
    assert report["overall"]["atari5"] == pytest.approx(by_hand, rel=2e-3)
    published = {each["name"]: each["atari5"] for each in report["configurations"][0]["published"]}
    assert round(published["iqn"]) == 31
    rows = list(csv.DictReader(Path("table.csv").read_text().splitlines()))
    assert float(rows[0]["human_normalized"]) == pytest.approx(0.09, abs=1e-3)
    assert "Castro" in rows[-1]["source"] or "Clark" in rows[-1]["source"]
