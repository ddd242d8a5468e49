"""The caller's side of a worker process."""

import os
import subprocess
import sys
from contextlib import suppress
from typing import IO, cast

import psutil

from agent.core.errors import RunError
from agent.core.state import State, read_state, write_state


class NodeLostError(RunError):
    """Some environments are gone through no fault of their own, so they can be made anew."""


class WorkerProcess:
    """Starts `worker.py`, and talks to it. Either side's death closes the pipes."""

    def __init__(self, setup: State) -> None:
        self._on_cluster = setup["on_cluster"]
        self._killed = False
        single_threaded = {"OMP_NUM_THREADS": "1", "OPENBLAS_NUM_THREADS": "1"}
        self._process = subprocess.Popen(
            [sys.executable, "-P", "-m", "agent.envs.worker"],
            stdin=subprocess.PIPE,
            stdout=subprocess.PIPE,
            env={**os.environ, **single_threaded, "PYTHONPATH": os.pathsep.join(sys.path)},
            # Out of reach of Ctrl-C, even while it starts.
            start_new_session=True,
            creationflags=getattr(subprocess, "CREATE_NEW_PROCESS_GROUP", 0),
        )
        self._requests = cast(IO[bytes], self._process.stdin)
        self._replies = cast(IO[bytes], self._process.stdout)
        self.send(setup)

    def send(self, request: State) -> None:
        with suppress(OSError):  # `receive` reports a dead worker, with its last words if any
            write_state(self._requests, request)
            self._requests.flush()

    def receive(self) -> State:
        try:
            reply = read_state(self._replies)
        except EOFError:
            if self._on_cluster and not self._killed:
                raise NodeLostError("The connection to the cluster was lost.") from None
            raise RunError(f"An emulator worker died with status {self._process.wait()}.") from None
        if "error" in reply:
            raise (NodeLostError if reply["lost"] else RunError)(reply["error"])
        return reply

    def close(self) -> None:
        for pipe in (self._requests, self._replies):
            with suppress(OSError):
                pipe.close()
        try:
            self._process.wait(timeout=2)
        except subprocess.TimeoutExpired:
            self.kill()
            self._process.wait()

    def kill(self) -> None:
        self._killed = True
        with suppress(psutil.Error):  # with its children, which may hold the pipe open
            for child in psutil.Process(self._process.pid).children(recursive=True):
                child.kill()
        self._process.kill()
