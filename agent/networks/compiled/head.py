"""The layers between the linear ones, and the dueling head."""

import math
from collections.abc import Sequence
from typing import Any

import numpy as np
from torch import Tensor, nn

from agent.core.jit import vectorized
from agent.networks.compiled.chain import Arrays, Layer
from agent.networks.compiled.linear import SparseLinear

f32 = np.float32


class ReLU(nn.ReLU, Layer):
    def run(self, given: np.ndarray, weights: Arrays) -> tuple[np.ndarray, object]:
        return np.maximum(given, 0), given

    def run_backward(
        self, kept: np.ndarray, weights: Arrays, grad: np.ndarray
    ) -> tuple[np.ndarray, Arrays]:
        return grad * (kept > 0), ()


@vectorized
def _normalize(
    inputs: np.ndarray, gain: np.ndarray, bias: np.ndarray, eps: float
) -> tuple[np.ndarray, tuple[np.ndarray, np.ndarray]]:
    """Also gives the standardised inputs, and each row's 1 / deviation."""
    out, standard, inverses = np.empty_like(inputs), np.empty_like(inputs), inputs[:, 0].copy()
    width = inputs.shape[1]
    for row in range(len(inputs)):
        mean = variance = f32(0)
        for at in range(width):
            mean += inputs[row, at]
        mean /= f32(width)
        for at in range(width):
            variance += (inputs[row, at] - mean) * (inputs[row, at] - mean)
        inverses[row] = inverse = f32(1 / math.sqrt(variance / width + eps))
        for at in range(width):
            standard[row, at] = (inputs[row, at] - mean) * inverse
        for at in range(width):
            out[row, at] = standard[row, at] * gain[at] + bias[at]
    return out, (standard, inverses)


@vectorized
def _normalize_backward(
    standard: np.ndarray, inverses: np.ndarray, gain: np.ndarray, grad: np.ndarray
) -> tuple[np.ndarray, tuple[np.ndarray, np.ndarray]]:
    out, gain_grad, bias_grad = np.empty_like(grad), np.zeros_like(gain), np.zeros_like(gain)
    width = grad.shape[1]
    for row in range(len(grad)):
        mean = slope = f32(0)
        for at in range(width):
            gain_grad[at] += grad[row, at] * standard[row, at]
            bias_grad[at] += grad[row, at]
        for at in range(width):
            mean += grad[row, at] * gain[at]
            slope += grad[row, at] * gain[at] * standard[row, at]
        mean, slope, inverse = mean / f32(width), slope / f32(width), inverses[row]
        for at in range(width):
            out[row, at] = (grad[row, at] * gain[at] - mean - slope * standard[row, at]) * inverse
    return out, (gain_grad, bias_grad)


class LayerNorm(nn.LayerNorm, Layer):
    def weights(self) -> Sequence[Tensor]:
        return self.weight, self.bias

    def run(self, given: np.ndarray, weights: Arrays) -> tuple[np.ndarray, object]:
        return _normalize(given, weights[0], weights[1], self.eps)

    def run_backward(
        self, kept: tuple[np.ndarray, np.ndarray], weights: Arrays, grad: np.ndarray
    ) -> tuple[np.ndarray, Arrays]:
        return _normalize_backward(*kept, weights[0], grad)


@vectorized
def _centre(advantages: np.ndarray, values: np.ndarray) -> None:
    """Add `values`, less the mean over actions, in place."""
    batch, actions, width = advantages.shape
    sums, share = np.zeros((batch, width), f32), f32(1 / actions)
    for row in range(batch):
        for action in range(actions):
            for at in range(width):
                sums[row, at] += advantages[row, action, at]
        for action in range(actions):
            for at in range(width):
                advantages[row, action, at] += values[row, at] - share * sums[row, at]


@vectorized
def _dueling_backward(
    inputs: np.ndarray,
    advantage: np.ndarray,
    value: np.ndarray,
    grad: np.ndarray,
    pairs: np.ndarray,
) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """The gradients of the inputs and of both weights.

    `pairs` are the samples and actions that have a gradient. Most losses give one a sample.
    """
    features, actions, width = advantage.shape
    share = f32(1 / actions)
    input_grad, common = np.zeros_like(inputs), np.empty(width, f32)
    advantage_grad, value_grad = np.zeros_like(advantage), np.zeros_like(value)
    for feature in range(features):
        for at in range(width):
            common[at] = value[feature, at]
        for action in range(actions):
            for at in range(width):
                common[at] -= share * advantage[feature, action, at]
        for pair in range(len(pairs)):
            sample, taken = np.uint64(pairs[pair, 0]), np.uint64(pairs[pair, 1])
            given = inputs[sample, feature]
            if given != 0:
                total = f32(0)
                for at in range(width):
                    total += grad[sample, taken, at] * (common[at] + advantage[feature, taken, at])
                    advantage_grad[feature, taken, at] += given * grad[sample, taken, at]
                input_grad[sample, feature] += total
        for action in range(actions):
            for at in range(width):
                value_grad[feature, at] += advantage_grad[feature, action, at]
        for action in range(actions):
            for at in range(width):
                advantage_grad[feature, action, at] -= share * value_grad[feature, at]
    return input_grad, advantage_grad, value_grad


class Head(Layer):
    """Outputs shaped (batch, action, k). With a `value` stream it is dueling (Wang et al. 2016)."""

    def __init__(self, advantage: Any, value: Any, actions: int, split: bool) -> None:
        """With `split`, each stream reads its own half of the input."""
        self.streams, self.actions, self.split = (advantage, value), actions, split
        self.compiles = isinstance(advantage, SparseLinear) and value is not None and not split

    def __call__(self, hidden: Tensor) -> Tensor:
        advantage, value = self.streams
        for_value, for_advantage = hidden.chunk(2, dim=-1) if self.split else (hidden, hidden)
        outputs: Tensor = advantage(for_advantage).unflatten(-1, (self.actions, -1))
        if value is None:
            return outputs
        return outputs + (value(for_value).unsqueeze(-2) - outputs.mean(-2, True))

    def weights(self) -> Sequence[Tensor]:
        return *self.streams[0].weights(), *self.streams[1].weights()

    def run(self, given: np.ndarray, weights: Arrays) -> tuple[np.ndarray, object]:
        advantages, kept = self.streams[0].run(given, weights[:2])
        advantages = advantages.reshape(len(given), self.actions, -1)
        _centre(advantages, self.streams[1].run(given, weights[2:])[0])
        return advantages, kept

    def run_backward(
        self, kept: np.ndarray, weights: Arrays, grad: np.ndarray
    ) -> tuple[np.ndarray, Arrays]:
        advantage, value = (np.ascontiguousarray(each.T) for each in weights[::2])
        advantage = advantage.reshape(len(value), self.actions, -1)
        pairs = np.ascontiguousarray(np.argwhere(grad.any(2)))
        input_grad, advantage, value = _dueling_backward(kept, advantage, value, grad, pairs)
        by_action, advantage = grad.sum(0), advantage.reshape(len(value), -1)
        centred = by_action - by_action.mean(0)
        return input_grad, (advantage.T, centred.reshape(-1), value.T, by_action.sum(0))
