"""What needs no Ray. scripts/check_ray runs the rest on a real cluster."""

import importlib
import importlib.util
import socket
import sys
from pathlib import Path

import pytest

from agent.envs import own_files
from agent.envs.spec import EnvSpec
from helpers import CARTPOLE


def test_a_missing_ray_is_refused_with_the_cure(refused, monkeypatch):
    monkeypatch.setitem(sys.modules, "ray", None)
    assert '".[ray]"' in refused("train", *CARTPOLE, "cluster=ray")


@pytest.mark.parametrize("address", ["", "local", "http://127.0.0.1:{}", "127.0.0.1:{}"])
def test_only_a_cluster_that_answers_is_joined(refused, monkeypatch, address):
    Path("ray.py").write_text("raise AssertionError")  # it is found, and must not be imported
    monkeypatch.syspath_prepend(Path.cwd())
    with socket.socket() as silent:
        silent.bind(("127.0.0.1", 0))
        monkeypatch.setenv("RAY_ADDRESS", address.format(silent.getsockname()[1]))
        assert "set RAY_ADDRESS" in refused("train", *CARTPOLE, "cluster=ray")
    assert not Path("checkpoints").exists()


def test_only_the_files_that_an_environment_imports_are_sent(monkeypatch):
    sources = {
        "plant/__init__.py": "",
        "plant/env.py": "import numpy\nfrom . import parts\ndef make():\n    import units.si",
        "plant/parts.py": "from .env import *\ntry: from ..up import x\nexcept: pass",
        "plant/unused.py": "",
        "units/si.py": "METRE = 1",
        "passwords.py": "",
    }
    for name, text in sources.items():
        Path(name).parent.mkdir(exist_ok=True)
        Path(name).write_text(text)
    monkeypatch.syspath_prepend(Path.cwd())
    importlib.import_module("plant.env")
    found = own_files.of(EnvSpec("plant.env:make()", wrappers=["gymnasium.wrappers:TimeLimit"]))
    del sources["plant/unused.py"], sources["passwords.py"]
    assert {name: data.tobytes().decode() for name, data in found.items()} == sources
