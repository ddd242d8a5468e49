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
def _centre(advantages: np.ndarray, values: np.ndarray) -> np.ndarray:
    """Add `values`, less the mean over actions, in place. Returns the sums over actions."""
    batch, actions, width = advantages.shape
    sums, share = np.zeros((batch, width), f32), f32(1 / actions)
    for row in range(batch):
        for action in range(actions):
            for at in range(width):
                sums[row, at] += advantages[row, action, at]
        for action in range(actions):
            for at in range(width):
                advantages[row, action, at] += values[row, at] - share * sums[row, at]
    return sums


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
        value_grad = _centre(centred := grad.copy(), np.zeros_like(grad[:, 0]))
        one, first = self.streams[0].run_backward(kept, weights[:2], centred.reshape(len(grad), -1))
        other, second = self.streams[1].run_backward(kept, weights[2:], value_grad)
        return one + other, (*first, *second)
