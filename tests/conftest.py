import json
import logging
import os
from pathlib import Path

os.environ.setdefault("OMP_NUM_THREADS", "1")  # the tests already run side by side

import pytest
from hypothesis import HealthCheck, settings

from agent.cli import main
from helpers import CARTPOLE, PONG, Outcome

settings.register_profile(
    "seeded",
    derandomize=True,
    deadline=None,
    database=None,
    suppress_health_check=list(HealthCheck),
)
settings.load_profile("seeded")


@pytest.fixture(autouse=True)
def isolated(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    monkeypatch.setenv("PYTHONPATH", str(Path(__file__).parent))
    for name in ("DISPLAY", "WAYLAND_DISPLAY", "SDL_VIDEODRIVER", "SLURM_RESTART_COUNT"):
        monkeypatch.delenv(name, raising=False)
    monkeypatch.setattr(logging.getLogger("agent"), "handlers", [])  # an earlier command's
    # The tests already run side by side, and each worker process takes a second to start.
    monkeypatch.setenv("LOKY_MAX_CPU_COUNT", "1")


@pytest.fixture
def two_cores(monkeypatch):
    """Commands find two cores, not one, and so give their games to workers unasked."""
    monkeypatch.setenv("LOKY_MAX_CPU_COUNT", "2")


@pytest.fixture
def cli(capsys):
    """Runs a command in this process and checks its exit status."""

    def run(*words, status=0, as_json=True):
        capsys.readouterr()
        got = main([*map(str, words), *["json=true"] * as_json])
        out, err = capsys.readouterr()
        assert got == status, err
        return Outcome(json.loads(out) if out and as_json else out, err)

    return run


@pytest.fixture
def refused(cli):
    """Runs a command that must end with status 2 and one message, and returns the message."""

    def run(*words):
        outcome = cli(*words, status=2)
        assert not outcome.out
        assert outcome.err.count("\nError: ") + outcome.err.startswith("Error: ") == 1
        assert "Traceback" not in outcome.err
        return outcome.err

    return run


def _trained(factory, *words):
    run = factory.mktemp("trained") / "run"
    assert main(["train", *words, f"run={run}"]) == 0
    return run


@pytest.fixture(scope="session")
def cartpole_run(tmp_path_factory):
    """Read it; never change it."""
    words = ("steps=1200", "snapshot.every=600", "eval.every=400")
    return _trained(tmp_path_factory, *CARTPOLE, *words)


@pytest.fixture(scope="session")
def pong_run(tmp_path_factory):
    """Read it; never change it."""
    words = ("steps=400", "eval.every=400", "eval.episodes=1", "eval.final_episodes=1")
    return _trained(tmp_path_factory, *PONG, *words)
