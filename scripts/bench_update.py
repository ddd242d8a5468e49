"""The time of one update of the default, under other settings, and in plain PyTorch.

The batches come from a short run of the game. The cases take turns, and each keeps its best turn.
"""

import argparse
import tempfile
import time
from collections.abc import Callable
from unittest import mock

import torch
from torch.utils.flop_counter import FlopCounterMode

import agent
import benchlib
from agent import config
from agent.checkpoint import build, snapshots, weights
from agent.learning import devices
from agent.networks.compiled import chain
from agent.parts import Learner

DEEPER = ["conv(channels=48,kernel=6,stride=3)", "conv(channels=64,kernel=3,stride=2)"]
DEEPER += ["conv(channels=64,kernel=3)"]


class Empty(Learner):
    pass


def plain(work: Callable[[], object]) -> Callable[[], None]:
    def run() -> None:
        with mock.patch.object(chain, "can_compile", lambda *_: False):
            work()

    return run


def cases(snapshot: snapshots.Snapshot) -> dict[str, Callable[[], object]]:
    memory = snapshot.experience().training
    batch = torch.from_numpy(memory.sample(snapshot.settings.batch_size).obs)

    def update(kind: type[Learner] = Learner, **keys: object) -> Callable[[], object]:
        settings = config.validate(config.Train, snapshot.values | config.flatten(keys))
        network = weights.make_network(settings, snapshot.info)
        if "network" not in keys:
            weights.fill(network, snapshot.weights, "the run")
        learner = kind(network, settings, devices.CPU)
        learner.calibrate(build.spread_over(memory, 1000))
        return lambda: learner.learn(memory, 0.4)

    network, square = weights.load_network(snapshot, "cpu"), torch.rand(1000, 1000)
    return {
        "the default": update(),
        "an empty Learner subclass": update(Empty),
        "ema=0": update(ema=0),
        "optimizer.clip=10": update(optimizer={"clip": 10}),
        "loss.double=true": update(loss={"double": True}),
        "its extra pass alone": torch.no_grad()(lambda: network.q_values(batch)),
        "the default in plain PyTorch": plain(update()),
        "a deeper and wider trunk": update(network={"trunk_layers": DEEPER}),
        "that in plain PyTorch": plain(update(network={"trunk_layers": DEEPER})),
        "a product of 2 GFLOP": lambda: square @ square,
    }


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--game", default="Breakout")
    parser.add_argument("--rounds", type=int, default=8)
    options = parser.parse_args()
    with tempfile.TemporaryDirectory() as run, devices.configured(threads=1):
        agent.train(env=options.game, steps=8000, eval={"every": 0}, run=run)
        works = cases(snapshots.find(run, "run"))
        best = dict.fromkeys(works, float("inf"))
        for _ in range(options.rounds):
            for name, work in works.items():
                start = time.perf_counter()
                for _ in range(10):
                    work()
                best[name] = min(best[name], 100 * (time.perf_counter() - start))
        with FlopCounterMode(display=False) as counter:
            works["the default in plain PyTorch"]()
    usual = best["the default"]
    benchlib.print_table(
        ["case", "ms", "x the default"], [[n, ms, ms / usual] for n, ms in best.items()]
    )
    flops, peak = counter.get_total_flops() / 1e9, 2 / best["a product of 2 GFLOP"]
    print(
        f"\nA dense update is {flops:.2f} GFLOP: {flops / usual / peak:.0%} of the product's rate."
    )


if __name__ == "__main__":
    main()
