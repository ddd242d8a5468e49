"""A linear layer for inputs that come from a ReLU, which passes over their zeros.

Its weights lie in memory input by input, so that each input that is not zero adds one run of them.
"""

from collections.abc import Sequence

import numpy as np
from numba.cpython.unsafe.numbers import trailing_zeros
from torch import Tensor, nn

from agent.core.jit import vectorized
from agent.networks.compiled import simd
from agent.networks.compiled.chain import Arrays, Layer
from agent.networks.compiled.simd import LINE, TESTED, WIDE, add_scaled, aligned_empty, store

_BLOCK = 128  # inputs at a time. Their weights and the next block's fit in the second cache
_AHEAD = 4  # inputs, whose weights the backward pass fetches before it needs them
_load = simd.loader(WIDE)


@vectorized
def _widened(matrix: np.ndarray) -> np.ndarray:
    """With columns of zeros, if its rows are shorter than one run."""
    if matrix.shape[1] >= WIDE:
        return matrix
    wide = np.zeros((len(matrix), WIDE), np.float32)
    for row in range(len(matrix)):
        for column in range(matrix.shape[1]):
            wide[row, column] = matrix[row, column]
    return wide


@vectorized
def _forward(inputs: np.ndarray, weight: np.ndarray, bias: np.ndarray) -> np.ndarray:
    count, features = inputs.shape
    dense = _widened(weight)
    first = _widened(bias.reshape(1, -1))
    width, flat = dense.shape[1], inputs.reshape(-1)
    runs = -(-width // WIDE)
    sums = aligned_empty(count * runs * WIDE)
    places, starts = np.empty(count * _BLOCK + TESTED, np.uint32), np.zeros(count + 1, np.int64)
    # Weights are read in no order, and so would each wait for RAM. They are fetched a block ahead.
    fetched, lines = 0, -(-_BLOCK * width // (LINE * runs * max(count, 1)))
    for fetched in range(0, min(_BLOCK * width, dense.size), LINE):
        simd.prefetch(dense, fetched)
    for block in range(0, features, _BLOCK):
        for row in range(count):
            start, stop = row * features + block, row * features + min(block + _BLOCK, features)
            starts[row + 1] = simd.list_nonzeros(places, starts[row], flat, start, stop)
        for run in range(runs):
            left = min(run * WIDE, width - WIDE)  # the last run overlaps the one before
            for row in range(count):
                own, origin = (row * runs + run) * WIDE, left - row * features * width
                for _ in range(lines if fetched < dense.size else 0):
                    fetched += LINE
                    simd.prefetch(dense, fetched)
                total = _load(sums, own) if block else _load(first, left)
                for at in range(np.uint64(starts[row]), np.uint64(starts[row + 1])):
                    place = places[at]
                    total = add_scaled(total, flat[place], _load(dense, origin + place * width))
                store(sums, own, total)
    if len(bias) % WIDE == 0:
        return sums.reshape(count, len(bias))
    out = np.empty((count, len(bias)), np.float32)
    for row in range(count):
        for run in range(runs):
            left = min(run * WIDE, width - WIDE)
            for at in range(min(WIDE, len(bias))):
                out[row, left + at] = sums[(row * runs + run) * WIDE + at]
    return out


@vectorized
def _samples_by_input(inputs: np.ndarray) -> np.ndarray:
    """For each input, a bit for each sample in which it is not zero. A shard has at most 64."""
    if len(inputs) > 64:
        raise ValueError("too many samples for one shard")
    bits = np.zeros(inputs.shape[1], np.uint64)
    for sample in range(len(inputs)):
        bit = np.uint64(1) << np.uint64(sample)
        for feature in range(len(bits)):
            bits[feature] |= bit if inputs[sample, feature] != 0 else np.uint64(0)
    return bits


@vectorized
def _backward(
    inputs: np.ndarray, weight: np.ndarray, grad: np.ndarray
) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """An input of zero gets no gradient: its ReLU would stop it anyway."""
    wide_grad, outputs = _widened(grad), grad.shape[1]
    width, zeros = wide_grad.shape[1], _load(np.zeros(WIDE, np.float32), 0)
    input_grad, weight_grad = np.zeros_like(inputs), aligned_empty(weight.size + WIDE)
    samples, values = np.empty(len(inputs) + 1, np.uint64), np.empty(len(inputs), np.float32)
    for feature, bits in enumerate(_samples_by_input(inputs)):
        count = 0
        for at in range((feature + _AHEAD) * outputs, (feature + _AHEAD + 1) * outputs, LINE):
            simd.prefetch(weight, at)
            simd.prefetch(weight_grad, at)
        while bits:
            samples[count] = samples[count + 1] = sample = np.uint64(trailing_zeros(bits))
            values[count] = inputs[sample, feature]
            bits, count = bits & (bits - np.uint64(1)), count + 1
        for edge in range(0, width, WIDE):
            # A short row spills into the next, which is written after it.
            left, total = min(edge, width - WIDE), zeros
            for at in range(count):
                run = _load(wide_grad, np.int64(samples[at]) * width + left)
                total = add_scaled(total, values[at], run)
            store(weight_grad, feature * outputs + left, total)
        for at in range(0, count, 2):  # two share each load of a weight
            one, other = samples[at], samples[at + 1]
            first = second = np.float32(0)
            for output in range(outputs):
                first += grad[one, output] * weight[feature, output]
                second += grad[other, output] * weight[feature, output]
            input_grad[one, feature], input_grad[other, feature] = first, second
    bias_grad = np.zeros(outputs, np.float32)
    for row in range(len(grad)):
        for output in range(outputs):
            bias_grad[output] += grad[row, output]
    return input_grad, weight_grad[: weight.size].reshape(weight.shape), bias_grad


class SparseLinear(nn.Linear, Layer[np.ndarray, np.ndarray, np.ndarray]):
    """A linear layer that passes over the inputs that are zero."""

    def __init__(self, inputs: int, outputs: int) -> None:
        super().__init__(inputs, outputs)
        self.weight = nn.Parameter(self.weight.detach().T.contiguous().T)

    def weights(self) -> Sequence[Tensor]:
        return self.weight.T, self.bias

    def run(self, given: np.ndarray, arrays: Arrays) -> tuple[np.ndarray, np.ndarray]:
        given = np.ascontiguousarray(given)
        return _forward(given, arrays[0], arrays[1]), given

    def run_backward(
        self, kept: np.ndarray, arrays: Arrays, grad: np.ndarray
    ) -> tuple[np.ndarray, Arrays]:
        grad, weight_grad, bias_grad = _backward(kept, arrays[0], np.ascontiguousarray(grad))
        return grad, (weight_grad, bias_grad)
