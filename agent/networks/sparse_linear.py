"""A linear layer for inputs that come from a ReLU, which on a CPU passes over their zeros.

Its weights lie in memory input by input, so that each input that is not zero adds one run of them.
"""

from typing import Any

import numpy as np
import torch
from torch import Tensor, nn

from agent.core.jit import vectorized
from agent.networks import simd
from agent.networks.simd import WIDE, add_scaled, store

_NARROW = 32
_load_wide, _load_narrow = simd.loader(WIDE), simd.loader(_NARROW)
Entries = tuple[np.ndarray, np.ndarray, np.ndarray]  # each row's start; columns; values


@vectorized
def nonzeros(matrix: np.ndarray) -> Entries:
    starts = np.zeros(len(matrix) + 1, np.uint64)
    columns, values = np.empty(matrix.size + 1, np.uint32), np.empty(matrix.size + 1, np.float32)
    count = np.uint64(0)
    for row in range(matrix.shape[0]):
        for column in range(matrix.shape[1]):
            value = matrix[row, column]
            columns[count], values[count] = column, value
            count += np.uint64(value != 0)
        starts[row + 1] = count
    return starts, columns, values


@vectorized
def _transposed(entries: Entries, width: int) -> Entries:
    starts, columns, values = entries
    count, ends = starts[-1], np.zeros(width + 2, np.uint64)
    for at in range(count):
        ends[columns[at] + np.uint32(2)] += np.uint64(1)
    for column in range(width):
        ends[column + 2] += ends[column + 1]
    rows, moved = np.empty(count, np.uint32), np.empty(count, np.float32)
    for row in range(len(starts) - 1):
        for at in range(starts[row], starts[row + 1]):
            following = columns[at] + np.uint32(1)
            rows[ends[following]], moved[ends[following]] = row, values[at]
            ends[following] += np.uint64(1)
    return ends[:-1], rows, moved


@vectorized
def _multiply(entries: Entries, dense: np.ndarray, bias: np.ndarray, out: np.ndarray) -> None:
    """out = sparse @ dense + bias. A band of columns at a time, which so stays in the cache."""
    starts, columns, values = entries
    width = out.shape[1]
    size = WIDE if width >= WIDE else _NARROW
    for band in range(0, width, size):
        left = min(band, width - size)  # the last band overlaps the one before
        for row in range(len(out)):
            if size == WIDE:
                wide = _load_wide(bias, left)
                for at in range(starts[row], starts[row + 1]):
                    wide = add_scaled(
                        wide, values[at], _load_wide(dense, columns[at] * width + left)
                    )
                store(out, row * width + left, wide)
            else:
                narrow = _load_narrow(bias, left)
                for at in range(starts[row], starts[row + 1]):
                    narrow = add_scaled(
                        narrow, values[at], _load_narrow(dense, columns[at] * width + left)
                    )
                store(out, row * width + left, narrow)


@vectorized
def multiply(entries: Entries, weight: np.ndarray, bias: np.ndarray) -> np.ndarray:
    out = np.empty((len(entries[0]) - 1, len(bias)), np.float32)
    _multiply(entries, weight, bias, out)
    return out


@vectorized
def backward(
    entries: Entries,
    weight: np.ndarray,
    grad: np.ndarray,
    weight_grad: np.ndarray,
    bias_grad: np.ndarray,
) -> np.ndarray:
    """Returns the inputs' gradient. An input of zero gets none: its ReLU would stop it anyway."""
    input_grad, by_input = (
        np.zeros((len(grad), len(weight)), np.float32),
        _transposed(entries, len(weight)),
    )
    starts, samples, _ = by_input
    bias_grad[:] = 0
    _multiply(by_input, grad, bias_grad, weight_grad)
    for feature in range(len(weight)):
        for at in range(starts[feature], starts[feature + 1]):
            sample, total = samples[at], np.float32(0)
            for output in range(grad.shape[1]):
                total += grad[sample, output] * weight[feature, output]
            input_grad[sample, feature] = total
    for row in range(len(grad)):
        for output in range(grad.shape[1]):
            bias_grad[output] += grad[row, output]
    return input_grad


class _Product(torch.autograd.Function):
    @staticmethod
    def forward(ctx: Any, inputs: Tensor, weight: Tensor, bias: Tensor) -> Tensor:
        ctx.entries, ctx.weight = nonzeros(inputs.numpy(force=True)), weight.numpy(force=True).T
        return torch.from_numpy(multiply(ctx.entries, ctx.weight, bias.numpy(force=True)))

    @staticmethod
    def backward(ctx: Any, *grads: Tensor) -> tuple[Tensor, Tensor, Tensor]:
        weight, bias = torch.empty(ctx.weight.shape), torch.empty(ctx.weight.shape[1])
        inputs = backward(
            ctx.entries, ctx.weight, grads[0].contiguous().numpy(), weight.numpy(), bias.numpy()
        )
        return torch.from_numpy(inputs), weight.T, bias


class SparseLinear(nn.Linear):
    def __init__(self, inputs: int, outputs: int) -> None:
        super().__init__(inputs, outputs)
        self.weight = nn.Parameter(self.weight.detach().T.contiguous().T)

    @property
    def is_fast(self) -> bool:
        weight = self.weight
        return weight.is_cpu and len(weight) >= _NARROW and weight.stride() == (1, len(weight))

    def forward(self, input: Tensor) -> Tensor:
        fits = input.shape[1:] == (self.in_features,) and input.dtype == torch.float32
        if fits and self.is_fast and not torch.jit.is_tracing():  # type: ignore[attr-defined, no-untyped-call]
            return _Product.apply(input.contiguous(), self.weight, self.bias)  # type: ignore[no-untyped-call]
        return super().forward(input)
