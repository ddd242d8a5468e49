"""A linear layer for inputs that come from a ReLU, which passes over their zeros.

Its weights lie in memory input by input, so that each input that is not zero adds one run of them.
"""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np
from torch import Tensor, nn

from agent.core.jit import vectorized
from agent.networks.compiled import simd
from agent.networks.compiled.chain import Arrays, Layer
from agent.networks.compiled.simd import WIDE, add_scaled, aligned_empty, store

_BLOCK = 6144 // WIDE  # inputs at a time: one band of their weights fits the first cache
_load = simd.loader(WIDE)


class _Entries(NamedTuple):
    """What is not zero in a matrix, by block of columns and then by row."""

    starts: np.ndarray
    columns: np.ndarray  # within the block
    values: np.ndarray


@vectorized
def _nonzeros(matrix: np.ndarray) -> _Entries:
    rows, width = matrix.shape
    starts = np.zeros(-(-width // _BLOCK) * rows + 1, np.uint64)
    columns, values = np.empty(matrix.size + 1, np.uint32), np.empty(matrix.size + 1, np.float32)
    count = np.uint64(0)
    for part in range(len(starts) - 1):
        block, row = divmod(part, rows)
        for column in range(min(_BLOCK, width - block * _BLOCK)):
            value = matrix[row, np.uint64(block * _BLOCK + column)]
            columns[count], values[count] = column, value
            count += np.uint64(value != 0)
        starts[part + 1] = count
    return _Entries(starts, columns, values)


@vectorized
def _product(entries: _Entries, rows: int, dense: np.ndarray, bias: np.ndarray) -> np.ndarray:
    """sparse @ dense + bias."""
    starts, columns, values = entries
    width, size = len(bias), min(len(bias), WIDE)
    out, band = np.empty((rows, width), np.float32), aligned_empty(_BLOCK * WIDE)
    sums = aligned_empty(rows * WIDE) if width < WIDE else out.reshape(-1)
    first, stride = np.zeros(max(width, WIDE), np.float32), max(width, WIDE)
    first[:width], band[:] = bias, 0
    for edge in range(0, width, WIDE):
        left = min(edge, width - size)  # the last band overlaps the one before
        for block in range(-(-len(dense) // _BLOCK)):
            for at in range(min(_BLOCK, len(dense) - block * _BLOCK)):
                weights = dense[block * _BLOCK + at]
                if size == WIDE:
                    store(band, at * WIDE, _load(weights, left))
                else:
                    for column in range(size):
                        band[np.uint64(at * WIDE + column)] = weights[column]
            for row in range(rows):
                total = _load(sums, row * stride + left) if block else _load(first, left)
                for at in range(starts[block * rows + row], starts[block * rows + row + 1]):
                    total = add_scaled(total, values[at], _load(band, columns[at] * WIDE))
                store(sums, row * stride + left, total)
    if width < WIDE:
        for row in range(rows):
            for column in range(width):
                out[row, column] = sums[np.uint64(row * WIDE + column)]
    return out


@vectorized
def _forward(inputs: np.ndarray, weight: np.ndarray, bias: np.ndarray) -> np.ndarray:
    return _product(_nonzeros(inputs), len(inputs), weight, bias)


@vectorized
def _backward(
    by_input: np.ndarray, weight: np.ndarray, grad: np.ndarray
) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """An input of zero gets no gradient: its ReLU would stop it anyway."""
    (count, width), entries = grad.shape, _nonzeros(by_input)
    input_grad, bias_grad = np.zeros((count, len(weight)), np.float32), np.zeros(width, np.float32)
    weight_grad = _product(entries, len(weight), grad, bias_grad)
    for part in range(len(entries.starts) - 1):
        block, feature = divmod(part, len(weight))
        weights, end = weight[feature], np.int64(entries.starts[part + 1])
        for at in range(np.int64(entries.starts[part]), end, 2):  # two share each load of a weight
            one = np.uint64(block * _BLOCK + entries.columns[at])
            other = np.uint64(block * _BLOCK + entries.columns[at + (at + 1 < end)])
            first = second = np.float32(0)
            for output in range(width):
                first += grad[one, output] * weights[output]
                second += grad[other, output] * weights[output]
            input_grad[one, feature], input_grad[other, feature] = first, second
    for row in range(count):
        for output in range(width):
            bias_grad[output] += grad[row, output]
    return input_grad, weight_grad, bias_grad


class SparseLinear(nn.Linear, Layer):
    def __init__(self, inputs: int, outputs: int) -> None:
        super().__init__(inputs, outputs)
        self.weight = nn.Parameter(self.weight.detach().T.contiguous().T)

    def weights(self) -> Sequence[Tensor]:
        return self.weight, self.bias

    def run(self, given: np.ndarray, weights: Arrays) -> tuple[np.ndarray, object]:
        given = np.ascontiguousarray(given)
        return _forward(given, np.ascontiguousarray(weights[0].T), weights[1]), given

    def run_backward(
        self, kept: np.ndarray, weights: Arrays, grad: np.ndarray
    ) -> tuple[np.ndarray, Arrays]:
        by_input, weight = np.ascontiguousarray(kept.T), np.ascontiguousarray(weights[0].T)
        grad, weight_grad, bias_grad = _backward(by_input, weight, grad)
        return grad, (weight_grad.T, bias_grad)
