"""A Q-network's forward and backward pass, straight on the memory of its weights."""

from typing import Any, NamedTuple

import numpy as np
import torch

from agent.learning.fused import kernels
from agent.learning.objectives.histogram import Histogram
from agent.learning.optimizers import flat
from agent.networks import sparse_linear
from agent.networks.motion import sparse
from agent.networks.motion.trunk import Motion
from agent.networks.q_network import QNetwork

Arrays = list[np.ndarray]


def can_fuse(network: QNetwork) -> bool:
    layers = [*list(network.hidden)[::3], network.advantage, network.value]
    return (
        network.device.type == "cpu"
        and type(network.trunk) is Motion
        and type(network.objective) is Histogram
        and all(isinstance(each, sparse_linear.SparseLinear) and each.is_fast for each in layers)
        and isinstance(network.hidden[1], torch.nn.LayerNorm)
        and len(network.hidden[1].weight) == network.advantage.in_features
    )


class Pass(NamedTuple):
    q: np.ndarray
    logits: np.ndarray
    trunk: tuple[Any, ...]
    layers: list[tuple[Any, ...]]
    hidden: np.ndarray


class FusedNetwork:
    """Its arrays are views, in the order of `parameters()`, so they follow changes in place."""

    def __init__(self, network: QNetwork) -> None:
        assert isinstance(network.trunk, Motion) and isinstance(network.objective, Histogram)
        self.actions = network.actions
        self.flat = [flat(each) for each in network.parameters()]
        self._shapes = [
            each.shape if at < 4 else each.shape[::-1]
            for at, each in enumerate(network.parameters())
        ]
        self._weights = self.shaped(self.flat)
        self._background = network.trunk.background.numpy()[None]
        self._scale, self.reward_scale = network.trunk.scale.numpy(), network.reward_scale.numpy()
        self._support = network.objective.support.numpy()

    def shaped(self, arrays: Arrays) -> Arrays:
        """Linear layers' weights come out as (input, output), as they lie in memory."""
        return [each.reshape(shape) for each, shape in zip(arrays, self._shapes, strict=True)]

    def q_values(self, stacks: np.ndarray) -> np.ndarray:
        return (
            self.forward(stacks, np.zeros(len(stacks), np.int64), keep=False).q * self.reward_scale
        )

    def forward(self, stacks: np.ndarray, shifts: np.ndarray, keep: bool) -> Pass:
        weights, layers = self._weights, []
        hidden, trunk = sparse.forward(
            stacks, shifts, self._background, self._scale[()], weights[:4], keep
        )
        for at in range(4, len(weights) - 4, 4):
            entries = sparse_linear.nonzeros(hidden)
            standard = sparse_linear.multiply(entries, weights[at], weights[at + 1])
            hidden, inverses = kernels.normalize(standard, weights[at + 2], weights[at + 3])
            layers.append((entries, standard, inverses))
        entries = sparse_linear.nonzeros(hidden)
        logits = sparse_linear.multiply(entries, weights[-4], weights[-3])
        logits = logits.reshape(len(stacks), self.actions, -1)
        values = sparse_linear.multiply(entries, weights[-2], weights[-1])
        return Pass(
            kernels.dueling_values(logits, values, self._support), logits, trunk, layers, hidden
        )

    def backward(self, kept: Pass, actions: np.ndarray, grad: np.ndarray, grads: Arrays) -> None:
        """From the gradient of the taken actions' logits, fill `grads`, which are `shaped`."""
        weights, by_action = self._weights, (-1, self.actions, grad.shape[1])
        head = (
            grads[-4].reshape(by_action),
            grads[-3].reshape(by_action[1:]),
            grads[-2],
            grads[-1],
        )
        grad = kernels.dueling_backward(
            kept.hidden, actions, grad, weights[-4].reshape(by_action), weights[-2], head
        )
        for depth, (entries, standard, inverses) in reversed(list(enumerate(kept.layers, 1))):
            at = 4 * depth
            kernels.normalize_backward(
                grad, standard, inverses, weights[at + 2], grads[at + 2], grads[at + 3]
            )
            grad = sparse_linear.backward(entries, weights[at], grad, grads[at], grads[at + 1])
        sparse.backward(kept.trunk, grad, grads[:4])
