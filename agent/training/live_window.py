"""`train watch=true`: a process of its own plays the newest weights, beside the learning curve.

It shares nothing with the run, so it can neither change it nor take it down.
"""

import dataclasses
import logging
import os
import queue
import subprocess
import sys
import threading
import time
from collections.abc import Iterable
from contextlib import suppress
from typing import IO, cast

import numpy as np
import psutil

from agent import config
from agent.checkpoint import weights
from agent.core.errors import RunError, UserError
from agent.core.randomness import Stream
from agent.core.state import State, read_state, write_state
from agent.envs.spec import EnvInfo
from agent.graphics import viewers
from agent.graphics.frame_info import FrameInfo, Show
from agent.learning import devices
from agent.networks.q_network import QNetwork
from agent.training.evaluation import Evaluation

log = logging.getLogger(__name__)
_SECONDS_BETWEEN_NEWS = 2
_CURVE_POINTS = 60
_LOW_PRIORITY = getattr(psutil, "BELOW_NORMAL_PRIORITY_CLASS", 10)  # it lives on the run's pauses
_PATIENCE, _EPSILON = 100, 0.01  # a young agent may stand still, which is dull to watch
_ENDLESS = 100_000  # episodes


class LiveWindow:
    """The window of `watch=true`, in a process of its own."""

    def __init__(self, settings: config.Train, info: EnvInfo, records: Iterable[State]) -> None:
        self._games = [
            (each["step"], each["score"]) for each in records if each["kind"] == "episode"
        ]
        self._process = subprocess.Popen(
            [sys.executable, "-P", "-m", __name__],
            stdin=subprocess.PIPE,
            stdout=subprocess.DEVNULL,
            env={**os.environ, "OMP_NUM_THREADS": "1", "PYTHONPATH": os.pathsep.join(sys.path)},
            # Out of reach of Ctrl-C, but in this session: Linux weighs priorities within one.
            process_group=0,
            creationflags=getattr(subprocess, "CREATE_NEW_PROCESS_GROUP", 0),
        )
        with suppress(psutil.Error):
            psutil.Process(self._process.pid).nice(_LOW_PRIORITY)
        self._news: queue.SimpleQueue[State | None] = queue.SimpleQueue()
        self._news.put({"config": config.values(settings), "info": dataclasses.asdict(info)})
        self._due = 0.0
        self._courier = threading.Thread(target=self._deliver)
        self._courier.start()

    def update(self, network: QNetwork, step: int, episodes: list[State]) -> None:
        self._games += [(step, episode["score"]) for episode in episodes]
        if time.monotonic() >= self._due and self._news.empty() and self._process.poll() is None:
            self._due = time.monotonic() + _SECONDS_BETWEEN_NEWS
            spans = np.array_split(
                np.array(self._games, float), min(len(self._games) or 1, _CURVE_POINTS)
            )
            curve = np.array([span.mean(0) for span in spans if len(span)]).reshape(-1, 2)
            packed = np.frombuffer(weights.to_bytes(network), np.uint8)
            self._news.put({"weights": packed, "step": step, "curve": curve})

    def close(self) -> None:
        self._news.put(None)
        self._process.kill()
        self._process.wait()
        self._courier.join()

    def _deliver(self) -> None:
        with suppress(OSError), cast(IO[bytes], self._process.stdin) as pipe:
            while news := self._news.get():
                write_state(pipe, news)
                pipe.flush()


def _show_training() -> None:
    setup, inbox = read_state(sys.stdin.buffer), [read_state(sys.stdin.buffer)]

    def listen() -> None:
        with suppress(EOFError):
            while True:
                inbox[:] = [read_state(sys.stdin.buffer)]
        os._exit(0)  # the trainer is gone

    threading.Thread(target=listen, daemon=True).start()
    settings = config.validate(config.Train, setup["config"])
    info = EnvInfo.from_state(setup["info"])
    network = weights.make_network(settings, info)
    show = Show.of(info, settings.value_unit)
    with devices.configured(1), viewers.gather(show, watch=True) as (view, picture):

        def view_newest(frame: FrameInfo) -> bool:
            with suppress(IndexError):
                news = inbox.pop()
                weights.fill(network, news["weights"].tobytes(), "the run")
                picture.training = (news["step"], news["curve"])
            return view(frame)

        seed = [settings.seed, Stream.WINDOW]
        settings.eval.patience = _PATIENCE
        settings.eval.epsilon = _EPSILON
        Evaluation(network, settings, info, _ENDLESS, seed, viewer=view_newest).play()


if __name__ == "__main__":
    try:
        _show_training()
    except (UserError, RunError) as error:
        print(f"Warning: no window. {error} The training goes on.", file=sys.stderr)
    except EOFError:
        pass  # the run ended first
    sys.stderr.flush()
    os._exit(0)  # without waiting for the thread that reads stdin
