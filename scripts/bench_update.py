"""The time of one update of the default, under other settings, and in plain PyTorch.

The batches come from a short run of the game. The cases take turns, and each keeps its best turn.
"""

import argparse
import tempfile
import time
import timeit
from collections.abc import Callable
from unittest import mock

import numpy as np
import torch
from torch.utils.flop_counter import FlopCounterMode

import agent
import benchlib
from agent import config
from agent.checkpoint import snapshots, weights
from agent.learning import devices
from agent.learning.batches import spread_over
from agent.learning.objectives import Transitions
from agent.networks.compiled import chain
from agent.networks.compiled.convolution import Cells
from agent.networks.compiled.head import Head
from agent.parts import Learner, LossOutput

DEEPER = ["conv(channels=48,kernel=6,stride=3)", "conv(channels=64,kernel=3,stride=2)"]
DEEPER += ["conv(channels=64,kernel=3)"]


class Empty(Learner):
    pass


class OwnLoss(Learner):
    def loss(self, batch: Transitions) -> LossOutput:
        return super().loss(batch)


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
        learner.calibrate(spread_over(memory, 1000))
        return lambda: learner.learn(memory, 0.4)

    network, square = weights.load_network(snapshot, "cpu"), torch.rand(1000, 1000)
    return {
        "the default": update(),
        "an empty Learner subclass": update(Empty),
        "one that overrides loss": update(OwnLoss),
        "ema=0": update(ema=0),
        "optimizer.clip=10": update(optimizer={"clip": 10}),
        "loss.double=true": update(loss={"double": True}),
        "its extra pass alone": torch.no_grad()(lambda: network.q_values(batch)),
        "the default in plain PyTorch": plain(update(OwnLoss)),
        "a deeper and wider trunk": update(network={"trunk_layers": DEEPER}),
        "that in plain PyTorch": plain(update(OwnLoss, network={"trunk_layers": DEEPER})),
        "a product of 2 GFLOP": lambda: square @ square,
    }


def fastest_ms(work: Callable[..., object], *arguments: object) -> float:
    return 1000 * min(timeit.repeat(lambda: work(*arguments), number=1, repeat=20))


def by_layer(snapshot: snapshots.Snapshot, peak: float) -> list[list[object]]:
    """Each large layer's passes over one shard. Passing over zeros can beat the peak."""
    network, count = weights.load_network(snapshot, "cpu"), chain.SHARD
    stacks = snapshot.experience().training.sample(count).obs
    given = (stacks, np.zeros(count, np.int64))
    table: list[list[object]] = []
    for layer in [*network.trunk, *network._top()]:
        own = [each.numpy(force=True) for each in (*layer.weights(), *layer.constants())]
        out, kept = layer.run(given, own)
        places = out.starts.size if isinstance(out, Cells) else count
        if gflop := 2e-9 * places * sum(each.numel() for each in layer.weights() if each.ndim > 1):
            grad = (out.values if isinstance(out, Cells) else out).copy()
            if isinstance(layer, Head):  # the loss gives one action a gradient
                grad[:, 1:] = 0
            forward = fastest_ms(layer.run, given, own)
            backward = fastest_ms(layer.run_backward, kept, own, grad)
            passes = 3 if table else 2  # the screen needs no gradient
            share = passes * gflop / (forward + backward) / peak
            table.append([type(layer).__name__, 1000 * gflop, forward, backward, f"{share:.0%}"])
        given = out
    return table


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--game", default="Breakout")
    parser.add_argument("--steps", type=int, default=8000)
    parser.add_argument("--rounds", type=int, default=8)
    options = parser.parse_args()
    with tempfile.TemporaryDirectory() as run, devices.configured(threads=1):
        agent.train(env=options.game, steps=options.steps, eval={"every": 0}, run=run)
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
        peak = 2 / best["a product of 2 GFLOP"]
        layers = by_layer(snapshots.find(run, "run"), peak)
    usual = best["the default"]
    benchlib.print_table(
        ["case", "ms", "x the default"], [[n, ms, ms / usual] for n, ms in best.items()]
    )
    header = ["layer", "MFLOP forward", "ms forward", "ms backward", "of the product's rate"]
    benchlib.print_table(header, layers)
    flops = counter.get_total_flops() / 1e9
    print(
        f"\nA dense update is {flops:.2f} GFLOP: {flops / usual / peak:.0%} of the product's rate."
    )


if __name__ == "__main__":
    main()
