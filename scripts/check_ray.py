"""The checks of `scripts/check_ray`, which keeps them on loopback. Do not start this directly."""

import json
import os
import socket
import statistics
import subprocess
import sys
import tempfile
import time
from pathlib import Path

from ray.cluster_utils import Cluster

SIMULATOR = """
import time

import gymnasium
from slow_parts import SECONDS


class Slow(gymnasium.Wrapper):
    def __init__(self):
        super().__init__(gymnasium.make("CartPole-v1"))

    def step(self, action):
        time.sleep(SECONDS)
        return super().step(action)


gymnasium.register("Slow-v0", Slow)
"""
STEPS, LEAST_SPEED_UP = 4000, 12
KEYS = ["env=slow:Slow-v0", "warmup=320", "log_every=320", "eval.every=0", "update_every=16"]


def start(run: str, *keys: str) -> subprocess.Popen[bytes]:
    return subprocess.Popen([sys.executable, "-m", "agent", "train", *KEYS, *keys, f"run={run}"])


def finish(process: subprocess.Popen[bytes]) -> None:
    if process.wait():
        sys.exit("A run failed.")


def rates(run: str) -> list[float]:
    path = Path(run, "metrics.jsonl")
    lines = path.read_text().split("\n")[:-1] if path.exists() else []
    return [each["rate"] for each in map(json.loads, lines) if each["kind"] == "progress"]


def weights(run: str) -> bytes:
    return Path(run, f"step-{STEPS:09d}", "weights.safetensors").read_bytes()


def check(cluster: Cluster) -> None:
    second_node = cluster.add_node(num_cpus=8, node_ip_address="127.0.0.1")
    cluster.wait_for_nodes()
    os.environ["RAY_ADDRESS"] = cluster.address
    with tempfile.TemporaryDirectory() as folder:
        os.chdir(folder)  # only now, so that the nodes cannot import from it
        Path("slow.py").write_text(SIMULATOR)
        Path("slow_parts.py").write_text("SECONDS = 0.05")
        many = ["envs=16", f"steps={STEPS}"]
        finish(start("one", "envs=1", "steps=400", "warmup=80", "log_every=80"))
        finish(start("ray", *many, "cluster=ray"))
        one, on_ray = (statistics.median(rates(run)) for run in ("one", "ray"))

        broken = start("broken", *many, "cluster=ray", "eval.every=4000", "eval.final_episodes=1")
        while len(rates("broken")) < 4 and broken.poll() is None:
            time.sleep(0.1)
        print("Killing the second node.")
        cluster.remove_node(second_node, allow_graceful=False)
        finish(broken)

        Path("slow_parts.py").write_text("SECONDS = 0")
        finish(start("local", *many))
        print(f"Steps a second: {one} with one environment, and {on_ray} with 16 on two nodes.")
        if not weights("local") == weights("ray") == weights("broken"):
            sys.exit("The weights differ.")
        print("The weights are those of a local run, also with a lost node.")
        if on_ray < LEAST_SPEED_UP * one:
            sys.exit(f"That is less than {LEAST_SPEED_UP} times as fast.")


def main() -> None:
    if [name for _, name in socket.if_nameindex() if name.startswith(("e", "w"))]:
        sys.exit("This machine's network is in reach. Run scripts/check_ray.")
    os.environ["RAY_USAGE_STATS_ENABLED"] = "0"
    head = {"num_cpus": 8, "node_ip_address": "127.0.0.1", "include_dashboard": False}
    cluster = Cluster(initialize_head=True, head_node_args=head)
    try:
        check(cluster)
    finally:
        cluster.shutdown()


if __name__ == "__main__":
    main()
