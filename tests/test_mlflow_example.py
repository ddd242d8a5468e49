"""MLflow is no dependency, so a stand-in for its client notes what the example tells it."""

import subprocess
import sys
from pathlib import Path

import pytest

from helpers import CARTPOLE, ROOT

CLIENT = """
from pathlib import Path
from unittest.mock import MagicMock

def MlflowClient(uri):
    return MagicMock(set_terminated=lambda run, status: Path("status").write_text(status))

def crash(record):
    raise RuntimeError
"""


@pytest.mark.parametrize(("more", "status"), [("", "FINISHED"), (",mlflow:crash", "FAILED")])
def test_a_run_ends_with_its_true_status(monkeypatch, more, status):
    Path("mlflow.py").write_text(CLIENT)
    monkeypatch.setenv("PYTHONPATH", str(ROOT / "examples"))
    words = (*CARTPOLE, "steps=100", f"callbacks=[mlflow_tracker:Tracker{more}]")
    subprocess.run([sys.executable, "-m", "agent", "train", *words], capture_output=True)
    assert Path("status").read_text() == status
