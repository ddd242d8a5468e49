import io
import shutil
import sqlite3
from contextlib import closing
from pathlib import Path

import numpy as np
import pytest
from PIL import Image

from agent.exchange import schema
from agent.memory import Replay
from helpers import CARTPOLE, PONG, ROOT, doc_blocks, flip_byte, snapshots, start, wait_until


def sql(path, statement, *values):
    with closing(sqlite3.connect(path)) as connection, connection:
        return connection.execute(statement, values).fetchall()


@pytest.fixture
def cartpole(cli, cartpole_run):
    rows = cli("export", f"checkpoint={cartpole_run}", "to=cartpole.sqlite").out["rows"]
    assert sql("cartpole.sqlite", "SELECT count(*) FROM states") == [(rows,)]
    return "cartpole.sqlite"


@pytest.fixture
def pong(cli, pong_run):
    cli("export", f"checkpoint={pong_run}", "to=pong.sqlite")
    return "pong.sqlite"


def test_frames_are_pictures_that_ordinary_tools_open(pong, pong_run):
    newest = "SELECT frame FROM states WHERE emulator = 1 ORDER BY id DESC LIMIT 1"
    picture = Image.open(io.BytesIO(sql(pong, newest)[0][0]))
    memory = Replay.load(snapshots(pong_run)[-1] / "memory")
    np.testing.assert_array_equal(picture, memory.current()[1, -1])


def test_returns_and_scores_follow_from_the_rewards(cartpole):
    # CartPole pays 1 a step, so both follow from a row's place in its game.
    rows = sql(
        cartpole,
        """SELECT a.discounted_return, b.id - a.id, b.score - a.score FROM states a LEFT JOIN
        states b ON (b.emulator, b.game, b.terminal) = (a.emulator, a.game, 1)
        WHERE a.id + 1 IN (SELECT id FROM states)""",
    )
    assert len(rows) > 1000
    for following, steps_left, score_to_come in rows:
        assert score_to_come == steps_left
        expected = None if steps_left is None else pytest.approx(100 * (1 - 0.99**steps_left), 1e-5)
        assert following == expected


def test_the_documented_queries_run(cartpole):
    queries = doc_blocks("docs/experience.md", "sql")
    assert len(queries) == 3
    assert all(sql(cartpole, query) for query in queries)


def test_deleted_rows_are_gaps_that_nothing_crosses(cli, pong):
    sql(pong, "DELETE FROM states WHERE id IN (100, 101, 170)")
    for (id_,) in sql(pong, "SELECT id FROM states WHERE emulator = 0"):
        picture = io.BytesIO()
        Image.new("L", (42, 126), id_).save(picture, "png")
        sql(pong, "UPDATE states SET frame = ?, reward = 1 WHERE id = ?", picture.getvalue(), id_)
    sql(pong, "DELETE FROM states WHERE emulator = 1")
    assert cli("inspect", f"checkpoint={pong}").out["pools"]["training"]["gaps"] == 2
    words = (f"memory.load={pong}", "steps=0", "envs=3", "memory.capacity=900", "gamma=1")
    assert "2 gaps" in cli("train", *PONG, *words, "memory.sampler=rank", "run=run").err
    memory = Replay.load("run/step-000000000/memory")
    batch = memory.get(memory.ids())
    assert len(batch.id) > 130
    for obs, next_obs, steps in zip(batch.obs, batch.next_obs, batch.reward, strict=True):
        ids = [int(value) for value in obs[:, 0, 0] if value]
        spanned = set(range(ids[0], next_obs[-1, 0, 0] + 1))
        assert len(spanned) == len(ids) + steps
        assert not spanned & {100, 101, 170}


@pytest.mark.parametrize(
    ("edit", "message"),
    [
        ("UPDATE states SET action = 6 WHERE id = 99", "id 99: action 6"),
        ("UPDATE states SET reward = NULL WHERE id = 99", "id 99: the reward is NULL or NaN"),
        ("UPDATE states SET reward = 9e999 WHERE id = 99", "id 99: the reward is inf"),
        ("UPDATE states SET frame = NULL WHERE id = 99", "id 99: the frame is missing"),
        (
            "UPDATE states SET frame = substr(frame, 1, 40) WHERE id = 99",
            "id 99: the frame is a dam",
        ),
        ("UPDATE states SET terminal = 'yes' WHERE id = 99", "id 99: terminal"),
        ("UPDATE meta SET value = 'Boxing' WHERE key = 'env'", "another game: Boxing"),
        ("UPDATE meta SET value = '[84, 84]' WHERE key = 'frame_shape'", "frames of (84, 84)"),
        ("PRAGMA user_version = 2", "newer format"),
        ("DROP TABLE meta", "not a database that agent wrote"),
        ("ALTER TABLE states DROP COLUMN reward", "no such column: reward"),
        ("DELETE FROM states", "no transitions"),
    ],
)
def test_a_faulty_database_loads_nothing(refused, pong, edit, message):
    sql(pong, edit)
    assert message in refused("train", *PONG, f"memory.load={pong}", "run=new/run")
    assert not Path("new").exists()


def test_an_export_replaces_a_file_only_when_told(cli, refused, cartpole_run):
    Path("x.csv").write_text("mine")
    assert "overwrite=true" in refused("export", f"checkpoint={cartpole_run}", "to=x.csv")
    assert Path("x.csv").read_text() == "mine"
    rows = cli("export", f"checkpoint={cartpole_run}", "to=x.csv", "overwrite=true").out["rows"]
    assert len(Path("x.csv").read_text().splitlines()) == rows > 900


def test_a_failed_export_leaves_no_file(cli, cartpole_run, monkeypatch):
    def full(*_):
        raise sqlite3.OperationalError("database or disk is full")

    monkeypatch.setattr(schema, "insert", full)
    assert "disk is full" in cli("export", f"checkpoint={cartpole_run}", "to=x.db", status=1).err
    assert not list(Path().iterdir())


def test_a_run_starts_from_another_runs_memory_with_no_second_warm_up(cli, refused, cartpole_run):
    words = (f"memory.load={cartpole_run}", "envs=3", "memory.capacity=500", "steps=24")
    started = cli("train", *CARTPOLE, *words)
    assert "keeping the newest" in started.err
    assert started.out["updates"] == 3
    assert "another game" in refused("train", "env=Acrobot-v1", words[0])


def test_a_version_1_database_opens_whole(cli):
    fixture = ROOT / "tests/fixtures/export-v1.sqlite"
    (owed,) = sql(
        fixture,
        "SELECT count(*) FROM states WHERE NOT is_validation AND NOT first "
        "AND id - 1 IN (SELECT id FROM states)",
    )
    cli("train", *PONG, "game.height=12", "game.width=12", f"memory.load={fixture}", "steps=0")
    assert (cli("inspect").out["memory"]["size"],) == owed


MIRRORED = (*CARTPOLE, "memory.capacity=400", "eval.every=300", "eval.pool=50", "run=run")
MIRRORED += ("memory.sqlite=live.sqlite", "snapshot.every=500")


def assert_mirror_equals_export(cli):
    cli("export", "checkpoint=run", "to=export.sqlite", "overwrite=true")
    everything = "SELECT * FROM states ORDER BY id"
    assert sql("live.sqlite", everything) == sql("export.sqlite", everything)
    pools = "SELECT count(*) FROM states GROUP BY is_validation"
    assert sql("live.sqlite", pools) == [(400,), (50,)]


def test_the_mirror_follows_a_resume_from_an_older_snapshot(cli, refused):
    cli("train", *MIRRORED, "steps=700")
    assert_mirror_equals_export(cli)
    flip_byte(snapshots("run")[-1] / "state.zst")
    cli("train", "resume=run", "steps=560")
    assert_mirror_equals_export(cli)
    assert "another run" in refused("train", *MIRRORED, "run=other")


def test_the_mirror_is_readable_live_and_survives_a_kill(cli):
    process = start("train", *MIRRORED, "steps=10M", "snapshot.every=3000")
    wait_until(lambda: snapshots("run"), process)
    wait_until(lambda: sql("live.sqlite", "SELECT max(step) > 3000 FROM states")[0][0], process)
    process.kill()
    process.communicate()
    assert sql("live.sqlite", "PRAGMA integrity_check") == [("ok",)]
    step = int(snapshots("run")[-1].name.removeprefix("step-"))
    cli("train", "resume=run", f"steps={step + 100}")
    assert_mirror_equals_export(cli)


def test_a_users_write_lock_only_delays_the_mirror(cli):
    cli("train", *MIRRORED, "steps=600")
    with closing(sqlite3.connect("live.sqlite")) as editor:
        editor.execute("BEGIN IMMEDIATE")
        assert "put off" in cli("train", "resume=run", "steps=620").err
    cli("train", "resume=run", "steps=640")
    assert_mirror_equals_export(cli)


def test_a_copied_run_leaves_the_originals_database_alone(cli):
    cli("train", *MIRRORED, "steps=600")
    shutil.copytree("run", "copy")
    assert "a copy of" in cli("train", "resume=copy", "steps=700").err
    assert_mirror_equals_export(cli)
