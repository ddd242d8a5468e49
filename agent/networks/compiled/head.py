"""The layers between the linear ones, and the dueling head."""

import math
from collections.abc import Sequence

import numpy as np
from torch import Tensor, nn

from agent.core.jit import vectorized
from agent.networks.compiled.chain import Arrays, Layer
from agent.networks.compiled.linear import SparseLinear

f32 = np.float32


class ReLU(nn.ReLU, Layer[np.ndarray, np.ndarray, np.ndarray]):
    def run(self, given: np.ndarray, arrays: Arrays) -> tuple[np.ndarray, np.ndarray]:
        return np.maximum(given, 0), given

    def run_backward(
        self, kept: np.ndarray, arrays: Arrays, grad: np.ndarray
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


class LayerNorm(nn.LayerNorm, Layer[np.ndarray, np.ndarray, tuple[np.ndarray, np.ndarray]]):
    def weights(self) -> Sequence[Tensor]:
        return self.weight, self.bias

    def run(
        self, given: np.ndarray, arrays: Arrays
    ) -> tuple[np.ndarray, tuple[np.ndarray, np.ndarray]]:
        return _normalize(given, arrays[0], arrays[1], self.eps)

    def run_backward(
        self, kept: tuple[np.ndarray, np.ndarray], arrays: Arrays, grad: np.ndarray
    ) -> tuple[np.ndarray, Arrays]:
        return _normalize_backward(*kept, arrays[0], grad)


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
def _with_gradient(grad: np.ndarray) -> np.ndarray:
    """The samples and actions that have a gradient. Most losses give one a sample."""
    pairs, count = np.empty((grad.shape[0] * grad.shape[1], 2), np.uint64), 0
    for sample in range(grad.shape[0]):
        for action in range(grad.shape[1]):
            size = f32(0)
            for at in range(grad.shape[2]):
                size += abs(grad[sample, action, at])
            pairs[count, 0], pairs[count, 1] = sample, action
            count += size != 0
    return pairs[:count]


@vectorized
def _take_mean_out(by_action: np.ndarray, total: np.ndarray) -> None:
    """Sum over the actions into `total`, and take their mean from each of them."""
    actions, width = by_action.shape
    for action in range(actions):
        for at in range(width):
            total[at] += by_action[action, at]
    for action in range(actions):
        for at in range(width):
            by_action[action, at] -= total[at] * f32(1 / actions)


@vectorized
def _dueling_backward(
    inputs: np.ndarray, by_input: np.ndarray, value: np.ndarray, grad: np.ndarray
) -> tuple[np.ndarray, tuple[np.ndarray, np.ndarray, np.ndarray, np.ndarray]]:
    """The gradients of the inputs, and of each stream's weight and bias."""
    _, actions, width = grad.shape
    advantage, pairs = by_input.reshape(-1, actions, width), _with_gradient(grad)
    input_grad, common = np.zeros_like(inputs), np.empty(width, f32)
    advantage_grad, value_grad = np.empty_like(advantage), np.zeros_like(value)
    active = np.empty(len(pairs), np.uint64)
    for feature in range(len(advantage)):
        for at in range(width):
            common[at] = value[feature, at]
        for action in range(actions):
            for at in range(width):
                common[at] -= f32(1 / actions) * advantage[feature, action, at]
                advantage_grad[feature, action, at] = 0
        count = 0
        for pair in range(len(pairs)):  # listed first, since a branch would be mispredicted
            active[np.uint64(count)] = pair
            count += inputs[pairs[pair, 0], feature] != 0
        for index in range(count):
            sample, taken = pairs[active[index], 0], pairs[active[index], 1]
            given, total = inputs[sample, feature], f32(0)
            for at in range(width):
                total += grad[sample, taken, at] * (common[at] + advantage[feature, taken, at])
                advantage_grad[feature, taken, at] += given * grad[sample, taken, at]
            input_grad[sample, feature] += total
        _take_mean_out(advantage_grad[feature], value_grad[feature])
    bias_grad, value_bias_grad = np.zeros((actions, width), f32), np.zeros(width, f32)
    for pair in range(len(pairs)):
        for at in range(width):
            bias_grad[pairs[pair, 1], at] += grad[pairs[pair, 0], pairs[pair, 1], at]
    _take_mean_out(bias_grad, value_bias_grad)
    flat = advantage_grad.reshape(by_input.shape), bias_grad.reshape(-1)
    return input_grad, (*flat, value_grad, value_bias_grad)


class Head(Layer[np.ndarray, np.ndarray, np.ndarray]):
    """Outputs shaped (batch, action, k). With a `value` stream it is dueling (Wang et al. 2016)."""

    def __init__(
        self, advantage: nn.Module, value: nn.Module | None, actions: int, split: bool
    ) -> None:
        """With `split`, each stream reads its own half of the input."""
        self.streams = (advantage, value)
        self.actions = actions
        self.split = split
        self._compiled = [each for each in self.streams if isinstance(each, SparseLinear)]
        self.compiles = len(self._compiled) == len(self.streams) and not split

    def __call__(self, hidden: Tensor) -> Tensor:
        advantage, value = self.streams
        for_value, for_advantage = hidden.chunk(2, dim=-1) if self.split else (hidden, hidden)
        outputs: Tensor = advantage(for_advantage).unflatten(-1, (self.actions, -1))
        if value is None:
            return outputs
        return outputs + (value(for_value).unsqueeze(-2) - outputs.mean(-2, True))

    def weights(self) -> Sequence[Tensor]:
        return [weight for stream in self._compiled for weight in stream.weights()]

    def run(self, given: np.ndarray, arrays: Arrays) -> tuple[np.ndarray, np.ndarray]:
        advantage, value = self._compiled
        advantages, kept = advantage.run(given, arrays[:2])
        advantages = advantages.reshape(len(given), self.actions, -1)
        _centre(advantages, value.run(given, arrays[2:])[0])
        return advantages, kept

    def run_backward(
        self, kept: np.ndarray, arrays: Arrays, grad: np.ndarray
    ) -> tuple[np.ndarray, Arrays]:
        return _dueling_backward(kept, arrays[0], arrays[2], grad)
