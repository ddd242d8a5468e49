"""A convolution and its ReLU, which compute only where the input is not at rest.

Much of a game's screen equals its background. All the outputs that see nothing else are equal, so
they share row 0, and are computed once. Each other output adds the weights of those inputs that
passed their ReLU.
"""

from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np
from torch import Tensor, nn

from agent.core.jit import inlined, vectorized
from agent.networks.compiled import simd
from agent.networks.compiled.chain import Arrays, Layer
from agent.networks.compiled.simd import (
    BAND,
    TESTED,
    WIDE,
    add_into,
    add_scaled,
    aligned_empty,
    load_like,
    store,
)

_load, _load_two, _load_wide = simd.loader(BAND), simd.loader(2 * BAND), simd.loader(WIDE)
_ZEROS = np.zeros(WIDE, np.float32)


class Cells(NamedTuple):
    """A batch of maps. Each cell is a run of `depth` values."""

    values: np.ndarray
    starts: np.ndarray  # (batch, height, width); 0 for a cell at rest
    depth: int


@vectorized
def _find_taps(
    starts: np.ndarray, kernel: int, stride: int, width: int
) -> tuple[np.ndarray, np.ndarray]:
    """The cells that each row of the output reads, and where each output's row starts."""
    batch, rows, columns = starts.shape
    shape = (batch, (rows - kernel) // stride + 1, (columns - kernel) // stride + 1)
    places = np.empty(shape, np.int64)
    taps, count = np.empty((places.size + 1, kernel * kernel), np.int64), 1
    taps[0] = 0
    flat = starts.reshape(-1)
    ys, xs = np.divmod(np.arange(kernel * kernel), kernel)
    offsets = ys * columns + xs
    for sample in range(batch):
        for row in range(shape[1]):
            for column in range(shape[2]):
                corner, moved = (sample * rows + row * stride) * columns + column * stride, 0
                for tap in range(len(offsets)):
                    taps[np.uint64(count), tap] = start = flat[np.uint64(corner + offsets[tap])]
                    moved |= start
                places[sample, row, column] = count * width * (moved != 0)
                count += moved != 0
    return taps[:count], places


@inlined
def _gather(patch: np.ndarray, values: np.ndarray, taps: np.ndarray, row: int, depth: int) -> None:
    """Copy the cells that one output reads into one run."""
    for tap in range(taps.shape[1]):
        for band in range(0, depth, BAND):
            store(patch, tap * depth + band, _load(values, taps[row, tap] + band))


@inlined
def _sum_weights(
    zeros: Any,
    patch: np.ndarray,
    places: np.ndarray,
    count: int,
    weight: np.ndarray,
    width: int,
    left: int,
) -> Any:
    """As many outputs as `zeros` has. Two sums take turns, so neither waits for itself."""
    one = other = zeros
    for at in range(np.uint64(0), np.uint64(count), np.uint64(2)):
        first, second = places[at], places[at + np.uint64(1)]
        one = add_scaled(one, patch[first], load_like(zeros, weight, first * width + left))
        other = add_scaled(other, patch[second], load_like(zeros, weight, second * width + left))
    return add_scaled(one, np.float32(1), other)


@vectorized
def _forward(cells: Cells, taps: np.ndarray, by_input: np.ndarray, bias: np.ndarray) -> np.ndarray:
    values, _, depth = cells
    width = len(bias)
    size = taps.shape[1] * depth
    # One more input and row of weights, both zero, even out a list of odd length.
    patch, places = aligned_empty(size + 1), np.empty(size + TESTED, np.uint32)
    weight, out = aligned_empty((size + 1) * width), aligned_empty(len(taps) * width)
    patch[size], weight[size * width :] = 0, 0
    for at in range(0, size * width, BAND):
        store(weight, at, _load(by_input, at))
    for row in range(len(taps)):
        _gather(patch, values, taps, row, depth)
        count = simd.list_nonzeros(places, 0, patch, 0, size)
        places[count] = size
        for left in range(0, width - BAND, 2 * BAND):
            two = _sum_weights(_load_two(_ZEROS, 0), patch, places, count, weight, width, left)
            two = add_scaled(two, np.float32(1), _load_two(bias, left))
            store(out, row * width + left, simd.where_positive(two, two))
        if width % (2 * BAND):
            left = width - BAND
            last = _sum_weights(_load(_ZEROS, 0), patch, places, count, weight, width, left)
            last = add_scaled(last, np.float32(1), _load(bias, left))
            store(out, row * width + left, simd.where_positive(last, last))
    return out


@vectorized
def _backward(
    cells: Cells, taps: np.ndarray, out: np.ndarray, by_input: np.ndarray, out_grad: np.ndarray
) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """Only outputs that passed the ReLU have a gradient, and they are few."""
    values, _, depth = cells
    width = by_input.shape[3]
    size, flat = taps.shape[1] * depth, by_input.reshape(-1, width)
    line = -(-size // WIDE) * WIDE  # one output's weights, padded to whole runs
    weight = aligned_empty(width * line)
    summed = aligned_empty(width * line)
    patch = aligned_empty(line)
    weight[:], summed[:], patch[:] = 0, 0, 0
    for channel in range(width):
        for at in range(size):
            weight[channel * line + at] = flat[at, channel]
    passed, starts = np.empty(len(out) + TESTED, np.uint32), np.zeros(len(taps) + 1, np.int64)
    for row in range(len(taps)):
        starts[row + 1] = simd.list_nonzeros(
            passed, starts[row], out, row * width, (row + 1) * width
        )

    bias_grad = np.zeros(width, np.float32)
    for row in range(len(taps)):
        _gather(patch, values, taps, row, depth)
        own = range(np.uint64(starts[row]), np.uint64(starts[row + 1]))
        for left in range(0, line, WIDE):
            seen, origin = _load_wide(patch, left), left - row * width * line
            for at in own:
                place = origin + passed[at] * line
                store(
                    summed, place, add_scaled(_load_wide(summed, place), out_grad[passed[at]], seen)
                )
        for at in own:
            bias_grad[np.uint64(passed[at] - row * width)] += out_grad[passed[at]]

    input_grad = aligned_empty(len(values))
    input_grad[:] = 0
    for row in range(len(taps)):
        for left in range(0, line, WIDE):
            total, origin = _load_wide(_ZEROS, 0), left - row * width * line
            for at in range(np.uint64(starts[row]), np.uint64(starts[row + 1])):
                run = _load_wide(weight, origin + passed[at] * line)
                total = add_scaled(total, out_grad[passed[at]], run)
            store(patch, left, total)
        for tap in range(taps.shape[1]):
            for band in range(0, depth, BAND):
                add_into(input_grad, taps[row, tap] + band, _load(patch, tap * depth + band))

    weight_grad = np.empty_like(flat)
    for at in range(size):
        for channel in range(width):
            weight_grad[at, channel] = summed[channel * line + at]
    return input_grad, weight_grad.reshape(by_input.shape), bias_grad


class ConvolutionWeights(nn.Conv2d):
    """A convolution and its ReLU in PyTorch's form, with its weights laid out for the loops."""

    def __init__(self, inputs: int, channels: int, kernel: int, stride: int) -> None:
        super().__init__(inputs, channels, kernel, stride)
        by_input = self.weight.detach().permute(2, 3, 1, 0).contiguous()
        self.weight = nn.Parameter(by_input.permute(3, 2, 0, 1))

    def forward(self, input: Tensor) -> Tensor:
        return super().forward(input).relu()

    def weights(self) -> Sequence[Tensor]:
        return self.weight.permute(2, 3, 1, 0), self.bias  # type: ignore[return-value]


_Kept = tuple[Cells, np.ndarray, np.ndarray]  # the input, the taps and the output


class Convolution(ConvolutionWeights, Layer[Cells, Cells, _Kept]):
    """A convolution and its ReLU, which work once for all the cells that see no change."""

    def __init__(
        self, inputs: int, channels: int, kernel: int, stride: int, compiles: bool
    ) -> None:
        super().__init__(inputs, channels, kernel, stride)
        self.compiles = compiles

    def run(self, given: Cells, arrays: Arrays) -> tuple[Cells, _Kept]:
        kernel, stride = self.kernel_size[0], self.stride[0]
        taps, places = _find_taps(given.starts, kernel, stride, self.out_channels)
        out = _forward(given, taps, arrays[0], arrays[1])
        return Cells(out, places, self.out_channels), (given, taps, out)

    def run_backward(
        self, kept: _Kept, arrays: Arrays, grad: np.ndarray
    ) -> tuple[np.ndarray, Arrays]:
        grad, weight_grad, bias_grad = _backward(*kept, arrays[0], grad)
        return grad, (weight_grad, bias_grad)


@vectorized
def _copy_rows(values: np.ndarray, starts: np.ndarray, maps: np.ndarray, backward: bool) -> None:
    width = len(maps) // len(starts)
    for at, start in enumerate(starts):
        for band in range(0, width, BAND):
            row, cell = start + band, at * width + band
            if backward:
                add_into(values, row, _load(maps, cell))
            else:
                store(maps, cell, _load(values, row))


class ToCells(nn.Module, Layer[np.ndarray, Cells, tuple[int, ...]]):
    """From the maps of a PyTorch module, in which no cell is known to rest."""

    def forward(self, maps: Tensor) -> Tensor:
        return maps

    def run(self, given: np.ndarray, arrays: Arrays) -> tuple[Cells, tuple[int, ...]]:
        cells = given.transpose(0, 2, 3, 1)
        *grid, width = cells.shape
        values = np.concatenate([np.zeros(width, np.float32), cells.reshape(-1)])
        starts = np.arange(width, len(values), width).reshape(grid)
        return Cells(values, starts, width), cells.shape

    def run_backward(
        self, kept: tuple[int, ...], arrays: Arrays, grad: np.ndarray
    ) -> tuple[np.ndarray, Arrays]:
        return grad[kept[-1] :].reshape(kept).transpose(0, 3, 1, 2), ()


class ToMaps(nn.Module, Layer[Cells, np.ndarray, Cells]):
    def forward(self, maps: Tensor) -> Tensor:
        return maps

    def run(self, given: Cells, arrays: Arrays) -> tuple[np.ndarray, Cells]:
        maps = np.empty((*given.starts.shape, given.depth), np.float32)
        _copy_rows(given.values, given.starts.reshape(-1), maps.reshape(-1), False)
        return maps.transpose(0, 3, 1, 2), given

    def run_backward(
        self, kept: Cells, arrays: Arrays, grad: np.ndarray
    ) -> tuple[np.ndarray, Arrays]:
        summed = np.zeros_like(kept.values)
        _copy_rows(summed, kept.starts.reshape(-1), grad.transpose(0, 2, 3, 1).reshape(-1), True)
        return summed, ()


class Flatten(nn.Module, Layer[np.ndarray, np.ndarray, tuple[int, ...]]):
    """Cell by cell, which is how the maps lie in memory."""

    def forward(self, maps: Tensor) -> Tensor:
        return maps.permute(0, 2, 3, 1).flatten(1)

    def run(self, given: np.ndarray, arrays: Arrays) -> tuple[np.ndarray, tuple[int, ...]]:
        cells = given.transpose(0, 2, 3, 1)
        return cells.reshape(len(cells), -1), cells.shape

    def run_backward(
        self, kept: tuple[int, ...], arrays: Arrays, grad: np.ndarray
    ) -> tuple[np.ndarray, Arrays]:
        return grad.reshape(kept).transpose(0, 3, 1, 2), ()
