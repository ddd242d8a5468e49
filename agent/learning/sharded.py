"""The default update on a CPU, from `memory.sample` to the optimiser's step.

It has three stages, and a fixed schedule, so any number of threads gives the same weights.

    prepare   samples a batch, draws its shifts, and runs the target network
    fit       the forward pass, the loss and the backward pass, on each shard of the batch
    commit    sums the shards' gradients, takes Adam's step and moves the average, in one pass

A fit only reads the weights, so it runs on while the agent acts and stores. The next update commits
it, while the batch after it is sampled and the emulators step.

It is `Learner.step` without autograd, for a network whose layers are all compiled and the histogram
loss. Tests hold the two equal.
"""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np
import torch

from agent import config
from agent.core import tasks
from agent.core.tasks import Task
from agent.learning import batches, losses
from agent.learning.objectives import histogram
from agent.learning.optimizers import Adam, Optimizer, flat
from agent.memory import Batch, Replay
from agent.networks.compiled import chain
from agent.networks.compiled.chain import Arrays, Chain
from agent.networks.motion import MotionTrunk
from agent.networks.q_network import QNetwork


class Drawn(NamedTuple):
    """A batch, and how far the network is to move each of its stacks sideways."""

    batch: Batch
    shifts: np.ndarray  # (2, batch): of `obs`, and of `next_obs`


class Fit(NamedTuple):
    """What a batch, or one of its shards, gave."""

    q: np.ndarray
    target: np.ndarray
    loss: np.ndarray
    gradients: list[Arrays]  # by shard, and then by weight


class Started(NamedTuple):
    """A batch that waits for its commit, while any free thread fits it."""

    drawn: Drawn
    next_values: Task[np.ndarray]  # the target network's best Q-value in each `next_obs`
    shards: list[Task[Fit]]


class ShardedUpdate:
    """Works on views of the networks' weights, so it must be made anew if layers are replaced."""

    def __init__(
        self, networks: Sequence[QNetwork], chains: Sequence[Chain], settings: config.Train
    ) -> None:
        """Both lists have the online network, the target network and the average, in that order."""
        online, _, average = networks
        assert isinstance(online.trunk, MotionTrunk) and isinstance(
            online.objective, histogram.Histogram
        )
        self._settings = settings
        self._weights = list(online.parameters())
        self._online, self._target, self._average = chains
        self._support = online.objective.support.numpy()
        self._edges = online.objective.edges.numpy()
        self._reward_unit = online.reward_scale.numpy()
        self._steered = online.trunk.motion.steered.numpy()
        self._averages: list[np.ndarray | None] = [
            None if average is online else flat(weight) for weight in average.parameters()
        ]

    def draw(
        self, memory: Replay, beta: float, stalling: batches.Stalling, random: np.random.Generator
    ) -> Drawn:
        """Sample by priority, and stack the frames."""
        batch = batches.transitions(memory, self._settings.batch_size, beta, stalling).batch
        return self.with_shifts(batch, random)

    def with_shifts(self, batch: Batch, random: np.random.Generator) -> Drawn:
        most, shape = self._settings.loss.shift, (2, len(batch.id))
        _, is_steered_sideways = self._steered
        if most and is_steered_sideways:
            return Drawn(batch, random.integers(-most, most + 1, shape))
        return Drawn(batch, np.zeros(shape, np.int64))

    def start(self, drawn: Drawn) -> Started:
        """No weight may change from now until `finish` has returned."""
        next_values = Task(self._next_values, drawn)
        shards = chain.shards(len(drawn.batch.id))
        fits = [Task(self._fit_shard, drawn, next_values, shard) for shard in shards]
        return Started(drawn, next_values, fits)

    def _next_values(self, drawn: Drawn) -> np.ndarray:
        outputs, _ = self._target.forward(drawn.batch.next_obs, drawn.shifts[1])
        return histogram.expectations(outputs, self._support).max(1)

    def _fit_shard(self, drawn: Drawn, next_values: Task[np.ndarray], shard: slice) -> Fit:
        batch = drawn.batch
        outputs, trail = self._online.forward(batch.obs[shard], drawn.shifts[0, shard])
        reward = batch.reward[shard] / self._reward_unit
        q, target, loss, grad = histogram.backup_and_loss(
            outputs,
            batch.action[shard],
            reward + batch.discount[shard] * next_values.result()[shard],
            batch.weight[shard] / len(batch.id),
            self._settings.loss.action_gap,
            self._support,
            self._edges,
            losses.SIGMA_IN_BINS,
        )
        _, gradients = self._online.backward(trail, grad)
        return Fit(q, target, loss, [[each.reshape(-1) for each in gradients]])

    def finish(self, started: Started) -> Fit:
        """The whole batch's fit. This thread takes what is left of it."""
        started.next_values.run_if_free()  # first, since every shard waits for it
        fits = tasks.finish(started.shards)
        return Fit(
            q=np.concatenate([fit.q for fit in fits]),
            target=np.concatenate([fit.target for fit in fits]),
            loss=np.concatenate([fit.loss for fit in fits]),
            gradients=[each for fit in fits for each in fit.gradients],
        )

    def commit(self, fit: Fit, optimizer: Adam, share: float) -> None:
        """The average goes `share` of the way to the new weights."""
        by_weight = list(zip(*fit.gradients, strict=True))
        optimizer.step_on_shards(by_weight, self._averages, share)

    def show_gradients(self, fit: Fit) -> None:
        """Leave them in each weight's `grad`, as autograd would, for a user's code to read."""
        for weight, (first, *others) in zip(
            self._weights, zip(*fit.gradients, strict=True), strict=True
        ):
            total = torch.from_numpy(sum(others, first))
            weight.grad = total.as_strided(weight.shape, weight.stride())

    def metrics(self, fit: Fit, batch: Batch) -> dict[str, float]:
        count, settings = len(fit.q), self._settings.loss
        outside = (fit.target < settings.low) | (fit.target > settings.high)
        return {
            "loss": float(fit.loss @ batch.weight) / count,
            "mean_q": float(fit.q.sum() * self._reward_unit) / count,
            "out_of_range": np.count_nonzero(outside) / count,
        }

    def q_values(self, stacks: np.ndarray) -> np.ndarray:
        """Those of the network that acts, in the environment's own units."""
        actor = self._average if self._settings.actor == "ema" else self._online
        outputs, _ = actor.forward(stacks, np.zeros(len(stacks), np.int64))
        return histogram.expectations(outputs, self._support) * self._reward_unit


def if_it_fits(
    networks: Sequence[QNetwork], optimizer: Optimizer, settings: config.Train
) -> ShardedUpdate | None:
    """None unless it gives just what `Learner.step` would."""
    loss, online = settings.loss, networks[0]
    is_usual = loss.kind == "histogram" and not (
        loss.double or loss.munchausen or loss.conservative
    )
    if not (is_usual and isinstance(optimizer, Adam) and online.training):
        return None
    if settings.optimizer.clip or settings.demonstrations:
        return None
    chains = [found for network in networks if (found := network.as_chain())]
    if len(chains) < len(networks):
        return None
    if not all(each.is_contiguous() for found in chains for each in found.weights):
        return None
    learned = [each.data_ptr() for each in chains[0].weights]
    if learned != [each.data_ptr() for each in optimizer.parameters]:  # as with a frozen layer
        return None
    return ShardedUpdate(networks, chains, settings)
