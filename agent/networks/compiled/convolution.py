"""A convolution and its ReLU, which compute only where the input is not at rest.

Much of a game's screen equals its background. All the outputs that see nothing else are equal, so
they share row 0, and are computed once. Each other output starts from that row, and adds what its
inputs have changed.
"""

from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np
from torch import Tensor, nn

from agent.core.jit import inlined, vectorized
from agent.networks.compiled import simd
from agent.networks.compiled.chain import Arrays, Layer
from agent.networks.compiled.simd import BAND, add_into, add_scaled, aligned_empty, load_like, store

_BLOCK = 96  # outputs at a time, whose inputs then stay in the cache
_load, _load_wide = simd.loader(BAND), simd.loader(2 * BAND)
_HAS_ROOM = simd.WIDE > 64  # for bands of twice that, as with AVX-512
_ZEROS = np.zeros(2 * BAND, np.float32)


class Cells(NamedTuple):
    """A batch of maps. Each cell is a run of `depth` values."""

    values: np.ndarray
    starts: np.ndarray  # (batch, height, width); 0 for a cell at rest
    depth: int


@inlined
def _add_bands(
    zeros: Any,
    size: int,
    width: int,
    out: np.ndarray,
    out_rows: np.ndarray,
    left: np.ndarray,
    left_rows: np.ndarray,
    left_columns: np.ndarray,
    right: np.ndarray,
    right_rows: np.ndarray,
) -> None:
    """Six rows at a time, in bands as wide as the run of `size` zeros."""
    last = len(out_rows) - 1
    for row in range(0, len(out_rows), 6):
        r0, r1, r2 = left_rows[row], left_rows[min(row + 1, last)], left_rows[min(row + 2, last)]
        r3, r4 = left_rows[min(row + 3, last)], left_rows[min(row + 4, last)]
        r5 = left_rows[min(row + 5, last)]
        for band in range(0, width, size):
            s0 = s1 = s2 = s3 = s4 = s5 = zeros
            for at in range(len(left_columns)):
                run, column = load_like(zeros, right, right_rows[at] + band), left_columns[at]
                s0 = add_scaled(s0, left[np.uint64(r0 + column)], run)
                s1 = add_scaled(s1, left[np.uint64(r1 + column)], run)
                s2 = add_scaled(s2, left[np.uint64(r2 + column)], run)
                s3 = add_scaled(s3, left[np.uint64(r3 + column)], run)
                s4 = add_scaled(s4, left[np.uint64(r4 + column)], run)
                s5 = add_scaled(s5, left[np.uint64(r5 + column)], run)
            add_into(out, out_rows[row] + band, s0)
            if row + 1 <= last:
                add_into(out, out_rows[row + 1] + band, s1)
            if row + 2 <= last:
                add_into(out, out_rows[row + 2] + band, s2)
            if row + 3 <= last:
                add_into(out, out_rows[row + 3] + band, s3)
            if row + 4 <= last:
                add_into(out, out_rows[row + 4] + band, s4)
            if row + 5 <= last:
                add_into(out, out_rows[row + 5] + band, s5)


@vectorized
def _add_product(
    out: np.ndarray,
    out_rows: np.ndarray,
    left: np.ndarray,
    left_rows: np.ndarray,
    left_columns: np.ndarray,
    right: np.ndarray,
    right_rows: np.ndarray,
    width: int,
) -> None:
    """out += left @ right, where each matrix is a flat array with the offsets of its rows."""
    if _HAS_ROOM and width % (2 * BAND) == 0:
        _add_bands(
            _load_wide(_ZEROS, 0),
            2 * BAND,
            width,
            out,
            out_rows,
            left,
            left_rows,
            left_columns,
            right,
            right_rows,
        )
    else:
        _add_bands(
            _load(_ZEROS, 0),
            BAND,
            width,
            out,
            out_rows,
            left,
            left_rows,
            left_columns,
            right,
            right_rows,
        )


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
    flat, (ys, xs) = starts.reshape(-1), np.divmod(np.arange(kernel * kernel), kernel)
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


@vectorized
def _pairs(
    taps: np.ndarray, block: int, tap: int, width: int, room: np.ndarray
) -> tuple[np.ndarray, np.ndarray]:
    """For one tap of a block of outputs: where the inputs start, and where the outputs do."""
    count = np.uint64(0)
    for row in range(block, min(block + _BLOCK, len(taps))):
        room[0, count], room[1, count] = taps[row, tap], row * width
        count += np.uint64(room[0, count] != 0)
    return room[0, :count], room[1, :count]


@vectorized
def _less_rest(cells: Cells) -> tuple[np.ndarray, np.ndarray]:
    """How far each cell is from the one at rest, and that one."""
    depth = cells.depth
    changes, rest = np.empty_like(cells.values), cells.values[:depth]
    for row in range(0, len(changes), depth):
        for band in range(0, depth, BAND):
            change = add_scaled(_load(cells.values, row + band), np.float32(-1), _load(rest, band))
            store(changes, row + band, change)
    return changes, rest


@vectorized
def _forward(
    cells: Cells, taps: np.ndarray, weight: np.ndarray, weight_rows: np.ndarray, bias: np.ndarray
) -> np.ndarray:
    width, room = len(bias), np.empty((2, _BLOCK), np.int64)
    out, aligned = aligned_empty(len(taps) * width), aligned_empty(len(weight))
    for at in range(len(weight)):
        aligned[at] = weight[at]
    (changes, rest), resting, zero = _less_rest(cells), bias.copy(), np.zeros(1, np.int64)
    steps = np.arange(cells.depth)
    for tap in range(len(weight_rows)):
        _add_product(resting, zero, rest, zero, steps, weight, weight_rows[tap], width)
    for block in range(0, len(taps), _BLOCK):
        sums = out[block * width : (block + _BLOCK) * width]
        for row in range(0, len(sums), width):
            for band in range(0, width, BAND):
                store(sums, row + band, _load(resting, band))
        for tap in range(len(weight_rows)):
            rows = weight_rows[tap]
            inputs, outputs = _pairs(taps, block, tap, width, room)
            _add_product(out, outputs, changes, inputs, steps, aligned, rows, width)
        for at in range(len(sums)):
            sums[at] = max(sums[at], np.float32(0))
    return out


@vectorized
def _backward(
    cells: Cells, taps: np.ndarray, out: np.ndarray, by_output: np.ndarray, out_grad: np.ndarray
) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """Only outputs that passed the ReLU have a gradient, and they are few.

    `by_output` is the weight as (output, tap and input).
    """
    (width, size), (values, _, depth) = by_output.shape, cells
    input_grad, weight_grad = aligned_empty(len(values)), aligned_empty(by_output.size)
    input_grad[:], weight_grad[:], weight = 0, 0, by_output.reshape(-1)
    bias_grad, passed = np.zeros(width, np.float32), np.empty(width + 1, np.int64)
    bands = np.empty(size // BAND, np.int64)
    for row in range(len(taps)):
        count = np.uint64(0)
        for channel in range(width):
            passed[count] = channel
            count += np.uint64(out[np.uint64(row * width + channel)] > 0)
        for tap in range(taps.shape[1]):
            for band in range(depth // BAND):
                bands[np.uint64(tap * (depth // BAND) + band)] = taps[row, tap] + band * BAND
        for channel in passed[:count]:
            grad = out_grad[np.uint64(row * width + channel)]
            bias_grad[np.uint64(channel)] += grad
            for band in range(len(bands)):
                cell, at = bands[band], channel * size + band * BAND
                store(
                    weight_grad, at, add_scaled(_load(weight_grad, at), grad, _load(values, cell))
                )
                store(
                    input_grad, cell, add_scaled(_load(input_grad, cell), grad, _load(weight, at))
                )
    return input_grad, weight_grad, bias_grad


class Convolution(nn.Conv2d, Layer):
    def __init__(self, inputs: int, channels: int, kernel: int, stride: int) -> None:
        super().__init__(inputs, channels, kernel, stride)
        by_input = self.weight.detach().permute(2, 3, 1, 0).contiguous()
        self.weight = nn.Parameter(by_input.permute(3, 2, 0, 1))
        self._weight_rows = np.arange(0, by_input.numel(), channels).reshape(kernel**2, inputs)

    def forward(self, input: Tensor) -> Tensor:
        return super().forward(input).relu()

    def weights(self) -> Sequence[Tensor]:
        return self.weight, self.bias  # type: ignore[return-value]

    def run(self, given: Cells, weights: Arrays) -> tuple[Cells, object]:
        kernel, stride = self.kernel_size[0], self.stride[0]
        taps, places = _find_taps(given.starts, kernel, stride, self.out_channels)
        weight = weights[0].transpose(2, 3, 1, 0).reshape(-1)
        out = _forward(given, taps, weight, self._weight_rows, weights[1])
        return Cells(out, places, self.out_channels), (given, taps, out)

    def run_backward(
        self, kept: tuple[Cells, np.ndarray, np.ndarray], weights: Arrays, grad: np.ndarray
    ) -> tuple[np.ndarray, Arrays]:
        by_output = weights[0].transpose(0, 2, 3, 1).reshape(self.out_channels, -1).copy()
        grad, weight_grad, bias_grad = _backward(*kept, by_output, grad)
        by_input = weight_grad.reshape(self.out_channels, -1).T.copy()
        by_input = by_input.reshape(*self.kernel_size, -1, self.out_channels)
        return grad, (by_input.transpose(3, 2, 0, 1), bias_grad)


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


class ToCells(nn.Module, Layer):
    """From the maps of a PyTorch module, in which no cell is known to rest."""

    def forward(self, maps: Tensor) -> Tensor:
        return maps

    def run(self, given: np.ndarray, weights: Arrays) -> tuple[Cells, object]:
        cells = given.transpose(0, 2, 3, 1)
        *grid, width = cells.shape
        values = np.concatenate([np.zeros(width, np.float32), cells.reshape(-1)])
        starts = np.arange(width, len(values), width).reshape(grid)
        return Cells(values, starts, width), cells.shape

    def run_backward(
        self, kept: tuple[int, ...], weights: Arrays, grad: np.ndarray
    ) -> tuple[np.ndarray, Arrays]:
        return grad[kept[-1] :].reshape(kept).transpose(0, 3, 1, 2), ()


class ToMaps(nn.Module, Layer):
    def forward(self, maps: Tensor) -> Tensor:
        return maps

    def run(self, given: Cells, weights: Arrays) -> tuple[np.ndarray, object]:
        maps = np.empty((*given.starts.shape, given.depth), np.float32)
        _copy_rows(given.values, given.starts.reshape(-1), maps.reshape(-1), False)
        return maps.transpose(0, 3, 1, 2), given

    def run_backward(
        self, kept: Cells, weights: Arrays, grad: np.ndarray
    ) -> tuple[np.ndarray, Arrays]:
        summed = np.zeros_like(kept.values)
        _copy_rows(summed, kept.starts.reshape(-1), grad.transpose(0, 2, 3, 1).reshape(-1), True)
        return summed, ()


class Flatten(nn.Module, Layer):
    """Cell by cell, which is how the maps lie in memory."""

    def forward(self, maps: Tensor) -> Tensor:
        return maps.permute(0, 2, 3, 1).flatten(1)

    def run(self, given: np.ndarray, weights: Arrays) -> tuple[np.ndarray, object]:
        cells = given.transpose(0, 2, 3, 1)
        return cells.reshape(len(cells), -1), cells.shape

    def run_backward(
        self, kept: tuple[int, ...], weights: Arrays, grad: np.ndarray
    ) -> tuple[np.ndarray, Arrays]:
        return grad.reshape(kept).transpose(0, 3, 1, 2), ()
