"""What `Learner.step` and its moving average do, for the networks that can be fused.

With several threads, each takes a share of the batch and then a share of the weights.
"""

import math
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from typing import TYPE_CHECKING, TypeVar

import numpy as np
import torch

from agent.learning import losses, optimizers
from agent.learning.fused import kernels
from agent.learning.fused.network import FusedNetwork, can_fuse
from agent.memory import Batch

if TYPE_CHECKING:
    from agent.learning.learner import Learner

METRICS = ["loss", "mean_q", "out_of_range"]
Result = TypeVar("Result")


def applies(learner: "Learner") -> bool:
    settings = learner.settings
    unusual = settings.loss.double or settings.loss.munchausen or settings.optimizer.clip
    is_adam = type(learner.optimizer) is optimizers.Adam
    return is_adam and bool(settings.ema) and not unusual and can_fuse(learner.online)


class FusedUpdate:
    def __init__(self, learner: "Learner", threads: int) -> None:
        assert isinstance(learner.optimizer, optimizers.Adam)
        self.online, self._target = FusedNetwork(learner.online), FusedNetwork(learner.target)
        self.actor = FusedNetwork(learner.actor)
        self._settings, self._optimizer = learner.settings, learner.optimizer
        self._threads = threads
        self._steered = learner.online.get_buffer("trunk.steered").numpy()
        self._edges = learner.online.get_buffer("objective.edges").numpy()
        self._steps = [each.numpy() for each in learner.optimizer.steps]
        self._grads = [
            [torch.zeros(len(each)).numpy() for each in self.online.flat] for _ in range(threads)
        ]
        self._shaped_grads = [self.online.shaped(each) for each in self._grads]
        states = (learner.optimizer.means, learner.optimizer.squares, learner.ema.parameters())
        columns = [
            self.online.flat,
            *([optimizers.flat(t) for t in each] for each in states),
            *self._grads,
        ]
        # For each thread, its piece of every weight, with all that goes with that piece.
        self._pieces = [
            [
                [np.array_split(array, threads)[thread] for array in arrays]
                for arrays in zip(*columns, strict=True)
            ]
            for thread in range(threads)
        ]
        self._pool = ThreadPoolExecutor(
            threads, initializer=torch.set_flush_denormal, initargs=(True,)
        )

    def __call__(self, batch: Batch, lr: float, ema_rate: float) -> np.ndarray:
        """The priorities, and then the `METRICS`."""
        count, most = len(batch.action), self._settings.loss.shift
        shifts = np.zeros((2, count), np.int64)
        if most:  # drawn as the trunk draws them
            shifts = torch.from_numpy(shifts).random_(-most, most + 1).numpy() * self._steered[1]
        shares = self._on_each_thread(lambda thread: self._gradients(batch, shifts, thread))
        loss, q, targets = np.concatenate(shares, axis=1)
        rates = self._adam_rates(lr, ema_rate)
        self._on_each_thread(lambda thread: self._descend(self._pieces[thread], rates))
        outside = (targets < self._settings.loss.low) | (targets > self._settings.loss.high)
        sums = np.array([loss @ batch.weight, q.sum() * self.online.reward_scale, outside.sum()])
        return np.concatenate([np.abs(targets - q), sums / count], dtype=np.float32)

    def _on_each_thread(self, work: Callable[[int], Result]) -> list[Result]:
        others = [self._pool.submit(work, thread) for thread in range(1, self._threads)]
        return [work(0), *(each.result() for each in others)]

    def _gradients(self, batch: Batch, shifts: np.ndarray, thread: int) -> np.ndarray:
        """Each sample's loss, Q-value and target, for this thread's share."""
        count = len(batch.action)
        share = slice(count * thread // self._threads, count * (thread + 1) // self._threads)
        actions = batch.action[share]
        next_q = self._target.forward(batch.next_obs[share], shifts[1, share], keep=False).q
        kept = self.online.forward(batch.obs[share], shifts[0, share], keep=True)
        taken = np.arange(len(actions)), actions
        gap = self._settings.loss.action_gap * np.minimum(kept.q.max(1) - kept.q[taken], 1)
        reward = batch.reward[share] / self.online.reward_scale - gap
        targets = reward + batch.discount[share] * next_q.max(1)
        sigma = losses.SIGMA_IN_BINS * float(self._edges[1] - self._edges[0])
        loss, grad = kernels.histogram_loss(
            kept.logits[taken], targets, batch.weight[share] / count, self._edges, sigma
        )
        self.online.backward(kept, actions, grad, self._shaped_grads[thread])
        return np.array([loss, kept.q[taken], targets])

    def _adam_rates(self, lr: float, ema_rate: float) -> np.ndarray:
        for each in self._steps:
            each += 1
        optimizer, steps = self._optimizer, float(self._steps[0])
        first, second = optimizer.BETAS
        step, correction = lr / (1 - first**steps), 1 / math.sqrt(1 - second**steps)
        keep = 1 - lr * optimizer.weight_decay
        return np.array(
            [keep, 1 - first, 1 - second, step, correction, optimizer.eps, ema_rate], np.float32
        )

    @staticmethod
    def _descend(pieces: list[list[np.ndarray]], rates: np.ndarray) -> None:
        for weights, means, squares, averages, grads, *others in pieces:
            for other in others:
                grads += other
            kernels.adam(weights, grads, means, squares, averages, rates)
