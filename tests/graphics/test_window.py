"""A real window on a virtual screen, driven by real key presses."""

import json
import os
import shutil
import sqlite3
import subprocess
import time
from contextlib import closing, suppress
from pathlib import Path

import pytest
from PIL import ImageGrab

from agent.core import sqlite_file
from helpers import CARTPOLE, PONG, start, wait_until, weights

pytestmark = pytest.mark.skipif(
    not (shutil.which("Xvfb") and shutil.which("xdotool")), reason="needs Xvfb and xdotool"
)


@pytest.fixture
def display(monkeypatch):
    command = [
        "Xvfb",
        "-displayfd",
        "1",
        "-screen",
        "0",
        "1280x800x24",
        "-nolisten",
        "tcp",
        "-noreset",
    ]
    with subprocess.Popen(command, stdout=subprocess.PIPE, text=True) as server:
        monkeypatch.setenv("DISPLAY", f":{server.stdout.readline().strip()}")
        yield
        server.terminate()


def xdotool(*words):
    return subprocess.run(["xdotool", *words], capture_output=True, text=True).stdout.strip()


def focused_window(process):
    window = wait_until(lambda: xdotool("search", "--onlyvisible", "--class", "."), process)
    xdotool("windowfocus", "--sync", window)
    return window


def screen():
    return ImageGrab.grab(xdisplay=os.environ["DISPLAY"]).tobytes()


def still_screen():
    before = screen()
    time.sleep(0.4)
    return before if screen() == before else None


def test_a_bare_eval_opens_a_window_that_obeys_its_keys(display):
    process = start("eval", "checkpoint=pretrained/Pong")
    try:
        window = focused_window(process)
        for key, state in (("Up", "2x"), ("Down", "1x"), ("Down", "0.5x"), ("space", "paused")):
            xdotool("key", key)
            wait_until(lambda state=state: state in xdotool("getwindowname", window), process, 20)
        for key in ("Right", "s"):
            paused = wait_until(still_screen, process, 20)
            xdotool("key", key)
            wait_until(lambda paused=paused: screen() != paused, process, 20)
            assert "paused" in xdotool("getwindowname", window)
        xdotool("key", "q")
        out, err = process.communicate(timeout=30)
    finally:
        process.kill()
    assert process.returncode == 0, err
    assert "Scores:" in out


def test_watching_does_not_change_the_scores(cli, display, cartpole_run):
    words = (f"checkpoint={cartpole_run}", "episodes=3", "epsilon=0.9")
    out, _ = start("eval", *words, "watch=true", "json=true").communicate(timeout=120)
    assert json.loads(out) == cli("eval", *words).out


def test_closing_a_trainings_window_leaves_the_run_going_and_unchanged(cli, display):
    process = start(
        "train",
        *CARTPOLE,
        "steps=1b",
        "callbacks=[toy_envs:dawdle]",
        "watch=true",
        "run=run",
        "json=true",
    )
    try:
        focused_window(process)
        xdotool("key", "q")
        wait_until(lambda: not xdotool("search", "--onlyvisible", "--class", "."), process, 20)
        size = Path("run/metrics.jsonl").stat().st_size
        wait_until(lambda: Path("run/metrics.jsonl").stat().st_size > size, process, 20)
        process.terminate()
        step = json.loads(process.communicate(timeout=30)[0])["step"]
    finally:
        process.kill()
    cli("train", *CARTPOLE, f"steps={step}", "run=unwatched")
    assert weights("run") == weights("unwatched")


def test_the_controls_go_to_the_agent_and_come_back(display):
    process = start("play", "checkpoint=pretrained/Pong", "json=true")
    try:
        window = focused_window(process)
        for key, state in (("Up", "you play"), ("Tab", "agent plays"), ("Tab", "you play")):
            xdotool("key", key)
            wait_until(lambda state=state: state in xdotool("getwindowname", window), process, 20)
            time.sleep(0.3)
        xdotool("key", "q")
        out, _ = process.communicate(timeout=30)
    finally:
        process.kill()
    assert [game["player"] for game in json.loads(out)["games"]] == ["both"]


def test_what_was_played_outlives_a_kill_and_teaches(cli, display):
    def actions():
        with suppress(sqlite3.Error), closing(sqlite_file.connect(Path("play.sqlite"))) as database:
            return database.execute("SELECT action FROM states ORDER BY id").fetchall()
        return []

    process = start("play", "env=Pong", "record=play.sqlite")
    try:
        focused_window(process)
        xdotool("keydown", "Right")
        before = wait_until(lambda: actions().count((2,)) > 5 and actions(), process, 20)
    finally:
        process.kill()
        process.communicate()
    words = ("demonstrations=play.sqlite", "imitation.updates=3", "steps=2")
    assert cli("train", *PONG, *words).out["updates"] == 3
    assert actions()[: len(before)] == before
