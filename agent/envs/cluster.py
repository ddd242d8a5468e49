"""Environments as Ray actors, behind one worker of the usual kind.

Only that worker joins the cluster. Ray takes over a process's signals, and ends it when the
cluster's head is lost. The trainer must outlive both, in order to save.
"""

import importlib.util
import os
import socket
import sys
import tempfile
from pathlib import Path
from urllib.parse import urlsplit

import numpy as np

from agent.core.errors import RunError, UserError, describe
from agent.core.state import State
from agent.envs.emulator import Group

ADDRESS = "RAY_ADDRESS"
_SECONDS_TO_CONNECT = 10
# Not 0, which would also use nodes that offer no cores. Not 1, or a lost node could leave no room.
_CORES_PER_ACTOR = 0.01


class NodeLostError(RunError):
    """Some environments are gone through no fault of their own, so they can be made anew."""


def require_reachable() -> None:
    """Refuse at once what Ray would wait minutes for, or would start a cluster of its own for."""
    if not importlib.util.find_spec("ray"):
        raise UserError('cluster=ray needs an extra: pip install ".[ray]", or scripts/setup ray')
    address = os.environ.get(ADDRESS, "")
    cure = f"Start one with `ray start --head`, and set {ADDRESS} to its HOST:PORT."
    if address == "auto":  # the cluster that this machine is a node of
        return
    try:
        parts = urlsplit(address if "//" in address else f"//{address}")
        host, port = parts.hostname, parts.port
    except ValueError:
        host = port = None
    if not (host and port and parts.scheme in ("", "ray")):
        problem = f"{ADDRESS}={address} names none" if address else f"{ADDRESS} is not set"
        raise UserError(f"cluster=ray only joins a running cluster, and {problem}. {cure}")
    try:
        socket.create_connection((host, port), _SECONDS_TO_CONNECT).close()
    except OSError as error:
        raise UserError(f"No cluster answers at {ADDRESS}={address} ({error}). {cure}") from None


class _Actor:
    """One environment, in a process on some node."""

    def start(self, setup: State) -> State:
        self._folder = tempfile.TemporaryDirectory()
        for name, source in setup["files"].items():
            path = Path(self._folder.name, name)
            path.parent.mkdir(parents=True, exist_ok=True)
            path.write_bytes(source.tobytes())
        sys.path.insert(0, self._folder.name)
        try:
            self._group = Group.from_setup(setup)
        except (RunError, UserError) as error:
            return {"error": f"On a node of the cluster, {error}"}
        return {}

    def serve(self, request: State) -> State:
        try:
            return self._group.serve(request)
        except (RunError, UserError) as error:
            return {"error": str(error)}

    def close(self) -> None:
        self._group.close()
        self._folder.cleanup()


class RemoteGroup:
    """Answers as a `Group` does, from one actor for each environment."""

    def __init__(self, setup: State) -> None:
        os.environ["RAY_USAGE_STATS_ENABLED"] = "0"
        import ray

        self._ray = ray
        try:
            ray.init(os.environ[ADDRESS], logging_level="ERROR")
        except Exception as error:
            raise RunError(f"The Ray cluster cannot be joined. {describe(error)}") from None
        actor = ray.remote(num_cpus=_CORES_PER_ACTOR, scheduling_strategy="SPREAD")(_Actor)
        self._actors = [actor.remote() for _ in setup["seeds"]]
        self._call("start", [setup | {"seeds": [seed]} for seed in setup["seeds"]])

    def serve(self, request: State) -> State:
        ((name, items),) = request.items()
        if name == "mark":
            return self._call("serve", [request])[0]
        replies = self._call("serve", [{name: [item]} for item in items])
        return {key: _joined([reply[key] for reply in replies]) for key in replies[0]}

    def _call(self, method: str, arguments: list[State]) -> list[State]:
        pairs = zip(self._actors, arguments, strict=False)
        try:
            replies = self._ray.get([getattr(actor, method).remote(each) for actor, each in pairs])
        except self._ray.exceptions.RayError as error:
            cause = str(error).strip().splitlines()[-1]
            raise NodeLostError(f"An environment on the cluster was lost: {cause}") from None
        for reply in replies:
            if "error" in reply:
                raise RunError(reply["error"])
        return replies

    def close(self) -> None:
        self._ray.wait(
            [each.close.remote() for each in self._actors], num_returns=len(self._actors), timeout=1
        )
        self._ray.shutdown()


def _joined(parts: list[np.ndarray] | list[list[object]]) -> object:
    if isinstance(parts[0], np.ndarray):
        return np.concatenate(parts)
    return [item for part in parts for item in part]
