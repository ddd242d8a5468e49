import errno
import json
import shutil
import signal
import sqlite3
from contextlib import closing
from pathlib import Path

import pytest

import agent
from agent.checkpoint import folder
from agent.core import files, machine
from agent.training import launch, watchdog
from helpers import (
    CARTPOLE,
    SMALL,
    assert_same_run,
    posix_only,
    snapshots,
    start,
    wait_until,
    weights,
)

TOY = ("env=toy_envs:Toy-v0", "envs=2", "memory.capacity=1000", *SMALL)


def failing(how, at=100):
    return (*TOY, f"env_kwargs.failure={how}", f"env_kwargs.fail_at={at}")


@pytest.mark.parametrize(
    ("how", "cause"),
    [("raise", "toy_envs.py, line"), ("die", "status 7"), ("huge", "reward is 1e+39")],
)
def test_a_fault_of_the_environment_saves_the_last_whole_step(cli, how, cause):
    err = cli("train", *failing(how), "steps=1000", "run=run", status=1).err
    assert cause in err and "Traceback" not in err
    assert f"The last whole snapshot is {snapshots('run')[-1]}" in err
    cli("train", "resume=run", TOY[0], "steps=300")  # the new process fails later than that
    cli("train", *TOY, "steps=300", "run=unbroken")
    assert_same_run("run", "unbroken")


def test_a_hanging_environment_is_warned_of_and_minutes_still_save(cli, monkeypatch):
    monkeypatch.setattr(watchdog, "SECONDS_TO_WARN", 4)
    monkeypatch.setattr(watchdog, "SECONDS_OF_GRACE", 6)
    err = cli("train", *failing("hang"), "minutes=0.15", "run=run", status=1).err
    assert "has not answered" in err and "hung" in err
    assert int(snapshots("run")[-1].name[5:]) > 150


@posix_only
def test_sigterm_saves_beside_a_hanging_environment():
    process = start("train", *failing("hang"), "run=run")
    wait_until(Path("hanging").exists, process)
    process.send_signal(signal.SIGTERM)
    process.communicate(timeout=60)
    assert process.returncode == 143
    assert int(snapshots("run")[-1].name[5:]) > 150


def test_global_random_numbers_are_seeded_too(cli):
    for name in "ab":
        cli("train", *TOY, "env_kwargs.observations=global", "steps=200", f"run={name}")
    assert weights("a") == weights("b")


def test_what_compiled_code_prints_stays_out_of_the_json():
    out, err = start("train", *failing("chatter", 5), "steps=40", "json=true").communicate()
    assert json.loads(out)["step"] == 40
    assert "from compiled code" in err


def test_a_database_on_a_full_disk_does_not_cost_the_run(cli, monkeypatch):
    connect = sqlite3.connect

    def cramped(*arguments, **keywords):
        (connection := connect(*arguments, **keywords)).execute("PRAGMA max_page_count = 12")
        return connection

    monkeypatch.setattr(sqlite3, "connect", cramped)
    err = cli("train", *CARTPOLE, "steps=800", "memory.sqlite=live.sqlite", "run=run").err
    assert "full" in err
    assert snapshots("run")[-1].name == "step-000000800"


def test_a_resume_chooses_its_snapshot_under_the_lock(cli, monkeypatch):
    cli("train", *CARTPOLE, "steps=200", "run=run")
    shutil.copytree("run", "ahead")
    cli("train", "resume=ahead", "steps=400")
    claim = folder.claim

    def after_the_old_trainer_saved(*arguments):
        if not Path("run/step-000000400").exists():
            shutil.copytree("ahead/step-000000400", "run/step-000000400")
        return claim(*arguments)

    monkeypatch.setattr(launch.folder, "claim", after_the_old_trainer_saved)
    assert "step-000000400" in cli("train", "resume=run", "steps=600").err
    assert not list(Path("run").glob("damaged-*"))


def test_an_unreadable_snapshot_is_not_taken_for_damaged(cli, refused, monkeypatch):
    cli("train", *CARTPOLE, "steps=400", "snapshot.every=200", "run=run")
    before, digest = sorted(Path("run").rglob("*")), files._sha256

    def denied(path):
        if "step-000000400" in path.parts:
            raise PermissionError(errno.EACCES, "Permission denied", str(path))
        return digest(path)

    monkeypatch.setattr(files, "_sha256", denied)
    assert "Permission denied" in refused("train", "resume=run", "steps=600")
    assert sorted(Path("run").rglob("*")) == before


def test_readers_work_beside_a_trainer_that_prunes_and_leave_its_database_alone(cli, refused):
    words = ("snapshot.every=40", "snapshot.keep=1", "memory.sqlite=live.sqlite", "steps=1b")
    process = start("train", *CARTPOLE, *words, "run=run")
    try:
        wait_until(lambda: snapshots("run"), process)
        for _ in range(6):
            cli("eval", "checkpoint=run", "episodes=1")
            cli("export", "checkpoint=run", "to=out.csv", "overwrite=true")
        assert cli("runs", "runs=.").out["runs"][0]["status"] == "running"
        assert "in use" in refused("export", "checkpoint=run", "to=live.sqlite", "overwrite=true")
    finally:
        process.kill()
        process.communicate()
    assert cli("runs", "runs=.").out["runs"][0]["status"] == "resumable"


@posix_only
def test_a_folder_that_is_renamed_gets_one_true_message():
    def rename(record):
        if Path("run").exists():
            Path("run").rename("moved")

    with pytest.raises(RuntimeError, match="run was renamed or deleted"):
        agent.train(env="CartPole-v1", cores=1, steps=2000, run="run", callbacks=[rename])


@pytest.mark.parametrize(
    "edit",
    [lambda text: text[: len(text) // 2], lambda text: '{"note": 1}\n[\n' + text, lambda _: ""],
    ids=["torn", "foreign", "emptied"],
)
def test_an_edited_log_resumes_with_a_warning(cli, edit):
    cli("train", *CARTPOLE, "steps=300", "run=run")
    log = Path("run/metrics.jsonl")
    log.write_text(edit(log.read_text()))
    assert "Warning: " + str(log) in cli("train", "resume=run", "steps=600").err
    cli("train", *CARTPOLE, "steps=600", "run=unbroken")
    assert weights("run") == weights("unbroken")


def test_an_edited_config_counts_as_keys_that_were_typed(cli, refused):
    cli("train", *CARTPOLE, "steps=200", "run=run")
    path = Path("run/config.yaml")
    path.write_text(path.read_text().replace("\nlr: 0.001", "\nlr: 0.5"))
    assert "lr=0.5 is taken from the edited" in cli("train", "resume=run", "steps=204").err
    path.write_text(path.read_text().replace("\nseed: 0", "\nseed: 1"))
    assert "seed=0, which cannot change" in refused("train", "resume=run", "steps=300")


@pytest.mark.parametrize(
    ("words", "cause"),
    [
        (("env=Pong", "network.hidden=16384", "network.layers=16"), "network needs about"),
        (("env=Pong", "recipe=btr", "batch_size=65536", "memory.capacity=1k"), "batch_size=65536"),
        (("env=Pong", "eval.episodes=1e9"), "100000"),
    ],
)
def test_what_cannot_fit_is_refused(refused, monkeypatch, words, cause):
    monkeypatch.setattr(machine, "usable_ram", lambda: 4 * 10**9)
    assert cause in refused("train", *words)


def test_an_infinite_format_version_is_damage(cartpole_run, refused):
    shutil.copytree(cartpole_run / "best", "best")
    Path("best/manifest.json").write_text('{"format_version": 1e999}')
    assert "damaged" in refused("eval", "checkpoint=best")


def test_a_run_without_updates_says_so(cli):
    assert "made no update" in cli("train", "env=CartPole-v1", "n_step=1000", "steps=2k").err


def test_frames_that_compress_poorly_are_noticed(cli):
    words = ("env_kwargs.observations=noise", "memory.frames=compressed", "memory.capacity=50k")
    err = cli("train", *TOY, *words, "steps=400", "log_every=200").err
    assert "compress poorly" in err


@posix_only
def test_a_colon_in_a_videos_name_is_no_url(cli, cartpole_run):
    cli("eval", f"checkpoint={cartpole_run}", "video=pole-12:30.mp4", "video_seconds=0.2")
    assert Path("pole-12:30.mp4").stat().st_size


def test_a_finished_database_needs_no_writable_folder(cli):
    cli("train", *CARTPOLE, "steps=100", "memory.sqlite=live.sqlite")
    with closing(sqlite3.connect("live.sqlite")) as database:
        assert database.execute("PRAGMA journal_mode").fetchone() == ("delete",)


def test_a_rename_outlasts_a_virus_scanner(monkeypatch):
    replace, refusals = Path.replace, [PermissionError(), PermissionError()]

    def held_up(source, target):
        if refusals:
            raise refusals.pop()
        return replace(source, target)

    monkeypatch.setattr(Path, "replace", held_up)
    files.write_text(Path("note"), "whole")
    assert Path("note").read_text() == "whole"
