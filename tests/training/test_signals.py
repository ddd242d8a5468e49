"""Real processes, really interrupted."""

import json
import os
import random
import signal
import time

import psutil
import pytest

from agent.training.signals import StopSignals
from helpers import CARTPOLE, assert_same_run, posix_only, snapshots, start, wait_until

WORDS = (*CARTPOLE, "cores=2", "snapshot.every=200", "eval.every=1000")


def newest(run="run"):
    return snapshots(run)[-1:]


def assert_all_gone(processes):
    def gone(process):
        try:
            return process.status() == psutil.STATUS_ZOMBIE
        except psutil.NoSuchProcess:
            return True

    assert processes
    wait_until(lambda: all(map(gone, processes)), seconds=20)


def finish_and_compare(cli):
    steps = int(newest()[0].name.removeprefix("step-")) + 400
    cli("train", "resume=run", f"steps={steps}")
    cli("train", *WORDS, "snapshot.every=0", f"steps={steps}", "run=unbroken")
    assert_same_run("run", "unbroken")


@posix_only
@pytest.mark.parametrize("number", [signal.SIGINT, signal.SIGTERM])
def test_a_signal_to_the_whole_group_saves_and_stops(cli, refused, number):
    process = start("train", *WORDS, "steps=10M", "run=run", "json=true")
    wait_until(newest, process)
    assert "in use by another trainer" in refused("train", "resume=run")
    workers = psutil.Process(process.pid).children()
    for each in workers:  # as a scheduler does
        each.send_signal(number)
    os.killpg(process.pid, number)
    time.sleep(0.005)
    os.killpg(process.pid, number)  # an impatient second one
    out, err = process.communicate(timeout=60)
    assert process.returncode == 128 + number, err
    assert newest()[0].name == f"step-{json.loads(out)['step']:09d}"
    assert newest()[0].name in err
    assert_all_gone(workers)
    finish_and_compare(cli)


def test_kills_at_random_moments_lose_nothing(cli):
    moments = random.Random(0)
    for _ in range(2):
        before = newest()
        # The first arguments again, as from a cluster's requeue. Saving takes most of the time.
        process = start("train", *WORDS, "snapshot.every=20", "steps=10M", "run=run")
        wait_until(lambda before=before: newest() > before, process)
        workers = psutil.Process(process.pid).children()
        time.sleep(moments.uniform(0.1, 0.7))
        process.kill()
        process.communicate()
        assert_all_gone(workers)
    finish_and_compare(cli)


def test_minutes_lifts_the_step_limit_and_is_not_inherited(cli, tmp_path):
    process = start("train", *CARTPOLE, "minutes=0.01", "run=run")
    assert process.wait(timeout=60) == 0
    assert "steps: null" in (tmp_path / "run/config.yaml").read_text()
    assert cli("train", "resume=run", "steps=400").out["step"] == 400


def test_a_third_ctrl_c_abandons_the_save():
    with StopSignals() as signals:
        signal.raise_signal(signal.SIGINT)
        signal.raise_signal(signal.SIGINT)
        assert signals.exit_status == 130
        with pytest.raises(KeyboardInterrupt):
            signal.raise_signal(signal.SIGINT)
