import json
import os
import re
import subprocess
import sys
import time
from pathlib import Path
from typing import Any, NamedTuple

import pytest
import torch

from agent import config
from agent.config.composition import shipped_recipe
from agent.envs import catalog
from agent.envs.layout import Layout, Part
from agent.envs.spec import EnvSpec
from agent.learning.learner import Learner
from agent.learning.objectives import make_objective
from agent.networks.q_network import QNetwork

ROOT = Path(__file__).parent.parent
SMALL = ("cores=1", "device=cpu", "batch_size=8", "warmup=100", "network.hidden=16", "eval.every=0")
CARTPOLE = ("env=CartPole-v1", "envs=4", "memory.capacity=1000", *SMALL)
ATARI = ("envs=2", "memory.capacity=300", "game.max_steps=120", *SMALL)
PONG = ("env=Pong", *ATARI)
KEYS = {"env": "CartPole-v1", "envs": 4, "cores": 1, "device": "cpu", "batch_size": 8}
KEYS |= {"warmup": 100, "memory": {"capacity": 1000}, "network": {"hidden": 16}}
KEYS |= {"eval": {"every": 0}}
posix_only = pytest.mark.skipif(os.name == "nt", reason="needs POSIX signals or file names")


class Outcome(NamedTuple):
    out: Any
    err: str


def start(*words, **options):
    command = [sys.executable, "-m", "agent", *map(str, words)]
    pipes = {"stdout": subprocess.PIPE, "stderr": subprocess.PIPE}
    return subprocess.Popen(command, text=True, start_new_session=True, **pipes | options)


def wait_until(condition, process=None, seconds=120):
    deadline = time.monotonic() + seconds
    while not (value := condition()):
        assert process is None or process.poll() is None, process.communicate()
        assert time.monotonic() < deadline
        time.sleep(0.02)
    return value


def snapshots(run):
    return sorted(Path(run).glob("step-*"))


def weights(run):
    return (snapshots(run)[-1] / "weights.safetensors").read_bytes()


def lines(run, kind):
    text = (Path(run) / "metrics.jsonl").read_text()
    return [line for line in map(json.loads, text.splitlines()) if line["kind"] == kind]


def assert_same_run(one, other):
    assert snapshots(one)[-1].name == snapshots(other)[-1].name
    assert weights(one) == weights(other)
    assert lines(one, "episode") == lines(other, "episode") != []
    for name in ("memory/state.zst", "memory/frames.zst", "validation/state.zst"):
        saved = [(snapshots(run)[-1] / name).read_bytes() for run in (one, other)]
        assert saved[0] == saved[1], name


def flip_byte(path):
    data = bytearray(path.read_bytes())
    data[len(data) // 2] ^= 1
    path.write_bytes(data)


def doc_blocks(page, language):
    return re.findall(rf"```{language}\n(.*?)```", (ROOT / page).read_text("utf-8"), re.DOTALL)


def probed(name, kwargs=None, **changes):
    layout = catalog.probe(EnvSpec(name, kwargs or {})).layout
    return EnvSpec(name, kwargs or {}, layout=layout, **changes)


def layout_of(shape):
    """For stacks of this shape: grey screens, or vectors."""
    if len(shape) == 2:
        return Layout([Part("numbers", [shape[1]])])
    return Layout([Part("screen", list(shape[1:]), range=[0, 255], grey=True)])


def make_network(shape, actions=2, recipe=None, **changes):
    values = shipped_recipe(recipe, "atari") if recipe else {}
    values |= dict(zip(("game.stack", "game.height", "game.width"), shape, strict=False))
    settings = config.validate(config.Train, values | {"env": "none"} | config.flatten(changes))
    return QNetwork(layout_of(shape), actions, settings, make_objective(settings.loss)), settings


def make_learner(recipe, changes, shape, device="cpu", kind=Learner):
    torch.manual_seed(0)
    return kind(*make_network(shape, recipe=recipe, **changes), torch.device(device))
