"""Environments on a Ray cluster, behind one worker of the usual kind.

Only that worker joins the cluster. Ray takes over a process's signals, and ends it when the
cluster's head is lost. The trainer must outlive both, in order to save.

Each node has one actor, which gives each of its environments a worker. A call to an actor costs a
millisecond or more, and a pipe far less.
"""

import itertools
import os
import socket
import sys
import tempfile
from pathlib import Path
from urllib.parse import urlsplit

import numpy as np

from agent.core.errors import RunError, UserError, describe, require_extra
from agent.core.state import State
from agent.envs.worker_process import NodeLostError, WorkerProcess

ADDRESS = "RAY_ADDRESS"
_SECONDS_TO_CONNECT = 10


def require_reachable() -> None:
    """Refuse at once what Ray would wait minutes for, or would start a cluster of its own for."""
    require_extra("ray", "cluster=ray", "ray")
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
    """The workers of one node."""

    def start(self, setup: State) -> State:
        self._folder = tempfile.TemporaryDirectory()
        for name, source in setup["files"].items():
            path = Path(self._folder.name, name)
            path.parent.mkdir(parents=True, exist_ok=True)
            path.write_bytes(source.tobytes())
        sys.path.insert(0, self._folder.name)
        own = setup | {"on_cluster": False, "files": {}}
        self._workers = [WorkerProcess(own | {"seeds": [seed]}) for seed in setup["seeds"]]
        return {}

    def serve(self, request: State) -> State:
        requests = _split(request, [1] * len(self._workers))
        workers = self._workers[: len(requests)]
        for worker, own in zip(workers, requests, strict=True):
            worker.send(own)
        try:
            return _joined([worker.receive() for worker in workers])
        except RunError as error:
            return {"error": f"On a node of the cluster: {error}"}

    def close(self) -> None:
        for worker in self._workers:
            worker.close()
        self._folder.cleanup()


class RemoteGroup:
    """Answers as a `Group` does. The nodes share the environments by their counts of cores."""

    def __init__(self, setup: State) -> None:
        os.environ["RAY_USAGE_STATS_ENABLED"] = "0"
        import ray
        from ray.util.scheduling_strategies import NodeAffinitySchedulingStrategy

        self._ray = ray
        seeds = setup["seeds"]
        try:
            ray.init(os.environ[ADDRESS], logging_level="ERROR")
        except Exception as error:
            raise RunError(f"The Ray cluster cannot be joined. {describe(error)}") from None
        nodes = [node for node in ray.nodes() if node["Alive"] and node["Resources"].get("CPU")]
        if not nodes:
            raise RunError("No node of the Ray cluster offers a core.")
        cores = np.cumsum([0, *(node["Resources"]["CPU"] for node in nodes)])
        counts = np.diff(np.rint(len(seeds) * cores / cores[-1])).astype(int).tolist()
        self._actors = []
        self._counts = [count for count in counts if count]
        for node in itertools.compress(nodes, counts):
            there = NodeAffinitySchedulingStrategy(node["NodeID"], soft=True)
            # It reserves no core, or a lost node could leave no room for its environments.
            self._actors.append(ray.remote(num_cpus=0, scheduling_strategy=there)(_Actor).remote())
        self._call("start", [setup | own for own in _split({"seeds": seeds}, self._counts)])

    def serve(self, request: State) -> State:
        return _joined(self._call("serve", _split(request, self._counts)))

    def _call(self, method: str, arguments: list[State]) -> list[State]:
        pairs = zip(self._actors, arguments, strict=False)
        try:
            replies = self._ray.get([getattr(actor, method).remote(each) for actor, each in pairs])
        except self._ray.exceptions.RayError as error:
            cause = str(error).strip().splitlines()[-1].rstrip(".")[:200]
            raise NodeLostError(f"A node of the cluster was lost ({cause}).") from None
        for reply in replies:
            if "error" in reply:
                raise RunError(reply["error"])
        return replies

    def close(self) -> None:
        closing = [actor.close.remote() for actor in self._actors]
        self._ray.wait(closing, num_returns=len(closing), timeout=1)
        self._ray.shutdown()


def _split(request: State, counts: list[int]) -> list[State]:
    """One request for each share of the environments. A mark is asked of the first alone."""
    if "mark" in request:
        return [request]
    ((name, items),) = request.items()
    left = iter(items)
    return [{name: list(itertools.islice(left, count))} for count in counts]


def _joined(replies: list[State]) -> State:
    if len(replies) == 1:
        return replies[0]
    joined: State = {}
    for key, first in replies[0].items():
        parts = [reply[key] for reply in replies]
        is_array = isinstance(first, np.ndarray)
        joined[key] = np.concatenate(parts) if is_array else [*itertools.chain(*parts)]
    return joined
