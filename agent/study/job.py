"""One job of a sweep, wherever a launcher has put it.

Each job is `train` in a process of its own. So it equals the same run started alone, and a crash
or the out-of-memory killer takes only that job.
"""

import os
import signal
import subprocess
import sys
import threading
import time
import uuid
from collections import deque
from dataclasses import dataclass
from pathlib import Path
from typing import IO

import psutil
from omegaconf import DictConfig

from agent import config
from agent.checkpoint import folder, snapshots
from agent.core import files, machine
from agent.planning.plan import Plan
from agent.training.signals import StopSignals

_STOP_FILE = "AGENT_SWEEP_STOP"  # an environment variable
_SECONDS_UNTIL_KILLED = 600


@dataclass
class Job:
    """One run of a sweep."""

    folder: Path
    argv: list[str]
    plan: Plan
    done: bool

    @property
    def settings(self) -> config.Train:
        return self.plan.settings


@dataclass
class Sweep:
    """What each job's process must know of the whole sweep."""

    jobs: list[Job]
    cores: int | None  # each job's share; None where a scheduler hands them out
    stop_file: Path  # appears when the sweep is told to stop
    pid: int
    submitted: bool  # through submitit, whose jobs outlive the sweep's own process

    def stopped(self) -> bool:
        return self.stop_file.exists() or not (self.submitted or psutil.pid_exists(self.pid))


def obey_sweep() -> None:
    """In a job's own process: save and stop when the sweep says so, or is gone.

    A file carries the request, since on Windows one process can only kill another outright.
    """
    if not (stop_file := os.environ.pop(_STOP_FILE, None)):
        return

    def wait_for_file() -> None:
        while not Path(stop_file).exists():
            time.sleep(0.1)
        signal.raise_signal(signal.SIGTERM)

    machine.when_orphaned(lambda: signal.raise_signal(signal.SIGTERM))
    threading.Thread(target=wait_for_file, daemon=True).start()


def run_job(sweep: Sweep, task: DictConfig) -> None:
    if os.getpid() != sweep.pid and not sweep.submitted:
        # A joblib worker that died of Ctrl-C between jobs would have the others killed unsaved.
        for number in (signal.SIGINT, signal.SIGTERM):
            signal.signal(number, signal.SIG_IGN)
    if sweep.stopped():
        return
    job = sweep.jobs[task.job]
    with StopSignals() as signals:
        status, last_line = _train(job, sweep, signals)
    # A job that is still running from an earlier sweep refuses its twin, but has not failed.
    stopped = signals.received or sweep.stopped() or folder.in_use(job.folder)
    if status and not stopped and status not in (128 + signal.SIGINT, 128 + signal.SIGTERM):
        job.folder.mkdir(exist_ok=True)
        reason = last_line if status > 0 else f"Killed by signal {-status}."
        files.write_text(job.folder / folder.FAILURE, reason + "\n")
    if status:
        _pass_on(signals.received, sweep.submitted)


def _train(job: Job, sweep: Sweep, signals: StopSignals) -> tuple[int, str]:
    cores = sweep.cores or os.environ.get("SLURM_CPUS_PER_TASK")
    place = "resume" if snapshots.in_run(job.folder) else "run"
    words = [*([f"cores={cores}"] if cores else []), *job.argv, f"{place}={job.folder}"]
    if place == "resume" and job.settings.steps and not job.settings.updates:
        words.append(f"steps={job.settings.steps}")
    stop_file = sweep.stop_file.with_name(f"stop-{uuid.uuid4().hex}")
    child = subprocess.Popen(
        [sys.executable, "-m", "agent", "train", *words],
        stdout=subprocess.DEVNULL,
        stderr=subprocess.PIPE,
        encoding="utf-8",
        errors="replace",
        env={
            **os.environ,
            _STOP_FILE: str(stop_file),
            "PYTHONIOENCODING": "utf-8",
            "PYTHONPATH": os.pathsep.join(sys.path),
        },
    )
    last = deque([""], maxlen=1)
    label = f"[{sweep.jobs.index(job) + 1}/{len(sweep.jobs)}]"
    relay = threading.Thread(target=_relay, args=(child.stderr, label, last), daemon=True)
    relay.start()
    while child.poll() is None and not (signals.received or sweep.stopped()):
        time.sleep(0.1)
    if child.poll() is None:
        stop_file.touch()
    child.wait()
    stop_file.unlink(missing_ok=True)
    relay.join(timeout=5)
    return child.returncode, last[0]


def _relay(lines: IO[str], label: str, last: deque[str]) -> None:
    for line in lines:
        last.append(line.strip())
        print(label, line.rstrip(), file=sys.stderr, flush=True)


def _pass_on(received: list[int], submitted: bool) -> None:
    """Now that the run is saved, let the sweep or submitit act on the signals."""
    for number in received:
        signal.raise_signal(number)  # on the warning signal, submitit requeues the job and exits
    if submitted and signal.SIGTERM in received and "SLURM_JOB_ID" in os.environ:
        # Slurm is preempting or requeueing this job. To return would report it as complete.
        time.sleep(_SECONDS_UNTIL_KILLED)
