"""A convolution and its ReLU over maps that are mostly zero, such as a screen less its background.

Each pixel that is not zero adds its weights to the square of outputs that see it. They lie on a
canvas with margins, so that a pixel at an edge is like any other. Pixels are first sorted by where
they add, so that the sums stay in registers.
"""

import math
from typing import Any, NamedTuple

import numpy as np

from agent.core.jit import inlined, vectorized
from agent.networks.compiled import simd
from agent.networks.compiled.chain import Arrays, Layer
from agent.networks.compiled.convolution import Cells, ConvolutionWeights
from agent.networks.compiled.simd import BAND, add_into, add_scaled, aligned_empty, load_like, store

_load, _load_two, _load_four = (simd.loader(bands * BAND) for bands in (1, 2, 4))
_ZEROS = np.zeros(4 * BAND, np.float32)


class Pixels(NamedTuple):
    """What is not zero in a batch of maps."""

    starts: np.ndarray  # of each sample's pixels
    places: np.ndarray  # in the sample's flattened maps
    values: np.ndarray


class _Canvas(NamedTuple):
    """Where the pixels add. A pixel's *kind* is its plane and its place within one stride."""

    reach: int  # the side of the square of cells that see a pixel
    height: int
    width: int
    rows: int  # of real outputs, which start after a margin of `reach - 1`
    columns: int


class _Buckets(NamedTuple):
    """One sample's pixels, sorted by cell or by kind."""

    counts: np.ndarray
    others: np.ndarray  # (bucket, entry): each pixel's kind, or else its cell
    values: np.ndarray
    filled: np.ndarray  # the buckets that are not empty, and then any others


@inlined
def _buckets(count: int, most: int) -> _Buckets:
    others, values = np.empty((count, most), np.uint32), np.empty((count, most), np.float32)
    return _Buckets(np.zeros(count, np.uint32), others, values, np.empty(count + 1, np.uint32))


@vectorized
def _sort(pixels: Pixels, sample: int, by_place: np.ndarray, key: int, buckets: _Buckets) -> int:
    """`by_place` has each place's cell and kind, of which column `key` sorts. Counts the filled."""
    starts, places, given = pixels
    counts, others, values, filled = buckets
    counts[:] = 0
    for at in range(np.uint64(starts[sample]), np.uint64(starts[sample + 1])):
        bucket = by_place[places[at], np.uint64(key)]
        entry = counts[bucket]
        others[bucket, entry] = by_place[places[at], np.uint64(1 - key)]
        values[bucket, entry], counts[bucket] = given[at], entry + 1
    found = np.uint64(0)
    for bucket in range(len(counts)):
        filled[found] = bucket
        found += np.uint64(counts[bucket] != 0)
    return int(found)


@inlined
def _add_runs(
    zeros: Any,
    size: int,
    buckets: _Buckets,
    found: int,
    out: np.ndarray,
    out_steps: tuple[int, int],
    dense: np.ndarray,
    dense_steps: tuple[int, int],
    square: tuple[int, int],
) -> None:
    counts, others, values, filled = buckets
    for index in range(found):
        bucket = filled[index]
        for row in range(square[0]):
            for left in range(0, square[1], size):
                total, origin = zeros, row * dense_steps[1] + left
                for entry in range(np.uint64(counts[bucket])):
                    run = load_like(zeros, dense, others[bucket, entry] * dense_steps[0] + origin)
                    total = add_scaled(total, values[bucket, entry], run)
                add_into(out, bucket * out_steps[0] + row * out_steps[1] + left, total)


@vectorized
def _add_squares(
    buckets: _Buckets,
    found: int,
    out: np.ndarray,
    out_steps: tuple[int, int],
    dense: np.ndarray,
    dense_steps: tuple[int, int],
    square: tuple[int, int],
) -> None:
    """To each bucket's square of `out`, add each of its pixels' squares of `dense` times its value.

    `square` is its rows and their length. Steps are from one square to the next, and from one of
    its rows to the next.
    """
    if square[1] % (4 * BAND) == 0:
        four = _load_four(_ZEROS, 0)
        _add_runs(four, 4 * BAND, buckets, found, out, out_steps, dense, dense_steps, square)
    elif square[1] % (2 * BAND) == 0:
        two = _load_two(_ZEROS, 0)
        _add_runs(two, 2 * BAND, buckets, found, out, out_steps, dense, dense_steps, square)
    else:
        one = _load(_ZEROS, 0)
        _add_runs(one, BAND, buckets, found, out, out_steps, dense, dense_steps, square)


@vectorized
def _forward(
    pixels: Pixels, by_place: np.ndarray, canvas: _Canvas, weights: np.ndarray, bias: np.ndarray
) -> Cells:
    depth, reach, cells = len(bias), canvas.reach, canvas.height * canvas.width
    starts = np.zeros((len(pixels.starts) - 1, canvas.rows, canvas.columns), np.int64)
    out, sums, end = aligned_empty((starts.size + 1) * depth), aligned_empty(cells * depth), depth
    buckets = _buckets(cells, len(weights) // (reach * reach * depth))
    line, square = canvas.width * depth, (reach, reach * depth)
    counts, seen = buckets.counts, np.empty(cells, np.uint32)
    awake = np.empty(cells + 1, np.int64)  # where the outputs that see a pixel lie on the canvas
    for channel in range(depth):
        out[channel] = max(bias[channel], 0)
    for sample in range(len(starts)):
        sums[:], seen[:] = 0, 0
        found = _sort(pixels, sample, by_place, 0, buckets)
        _add_squares(
            buckets, found, sums, (depth, line), weights, (reach * square[1], square[1]), square
        )
        for y in range(reach):
            for x in range(reach):
                offset = np.uint64(y * canvas.width + x)
                for cell in range(np.uint64(cells) - offset):
                    seen[cell] |= counts[cell + offset]
        count = 0
        for row in range(canvas.rows):
            for column in range(canvas.columns):
                sees = seen[np.uint64(row * canvas.width + column)] != 0
                starts[sample, row, column] = (end + count * depth) * sees
                awake[np.uint64(count)] = (row + reach - 1) * line + (column + reach - 1) * depth
                count += sees
        for at in range(count):
            for band in range(0, depth, BAND):
                total = add_scaled(_load(bias, band), np.float32(1), _load(sums, awake[at] + band))
                store(out, end + band, simd.where_positive(total, total))
            end += depth
    return Cells(out[:end], starts, depth)


@vectorized
def _backward(
    pixels: Pixels,
    by_place: np.ndarray,
    canvas: _Canvas,
    out: Cells,
    size: int,
    out_grad: np.ndarray,
) -> tuple[np.ndarray, np.ndarray]:
    passed, starts, depth = out
    reach = canvas.reach
    cells = canvas.height * canvas.width
    weight_grad, grad = aligned_empty(size), aligned_empty(cells * depth)
    buckets = _buckets(size // (reach * reach * depth), cells)
    line, square = canvas.width * depth, (reach, reach * depth)
    weight_grad[:], grad[:] = 0, 0
    bias_grad = out_grad[:depth] * (passed[:depth] > 0)
    for sample in range(len(starts)):
        for row in range(canvas.rows):  # what earlier samples left elsewhere is never read
            for column in range(canvas.columns):
                start = starts[sample, row, column]
                cell = (row + reach - 1) * line + (column + reach - 1) * depth
                for band in range(0, depth if start else 0, BAND):
                    own = simd.where_positive(
                        _load(passed, start + band), _load(out_grad, start + band)
                    )
                    store(grad, cell + band, own)
                    add_into(bias_grad, band, own)
        found = _sort(pixels, sample, by_place, 1, buckets)
        _add_squares(
            buckets, found, weight_grad, (reach * square[1], square[1]), grad, (depth, line), square
        )
    return weight_grad, bias_grad


@vectorized
def _take_rows(values: np.ndarray, rows: np.ndarray, depth: int) -> np.ndarray:
    """Row -1 is zeros."""
    out = aligned_empty(len(rows) * depth)
    for at, row in enumerate(rows):
        for band in range(0, depth, BAND):
            run = _load(_ZEROS, 0) if row < 0 else _load(values, row * depth + band)
            store(out, at * depth + band, run)
    return out


class FirstConvolution(ConvolutionWeights, Layer[Pixels, Cells, tuple[Pixels, Cells]]):
    """A convolution and its ReLU over a list of the pixels that are not zero."""

    def __init__(
        self, inputs: int, channels: int, kernel: int, stride: int, sides: tuple[int, int]
    ) -> None:
        """The maps have these `sides`, which the kernel's places cover exactly."""
        super().__init__(inputs, channels, kernel, stride)
        reach = math.ceil(kernel / stride)
        rows, columns = ((side - kernel) // stride + 1 for side in sides)
        height, width = rows + 2 * (reach - 1), columns + 2 * (reach - 1)
        plane, y, x = np.indices((inputs, *sides)).reshape(3, -1)
        kind = (plane * stride + y % stride) * stride + x % stride
        self._by_place = np.stack([y // stride * width + x // stride, kind], 1).astype(np.uint32)
        self._canvas = _Canvas(reach, height, width, rows, columns)

        # The weights by kind of pixel and then by cell, in which order the loops read them.
        plane, y, x, down, across = np.indices((inputs, stride, stride, reach, reach))
        y, x = y + stride * (reach - 1 - down), x + stride * (reach - 1 - across)
        self._order = np.where(np.maximum(y, x) < kernel, (y * kernel + x) * inputs + plane, -1)
        self._order = self._order.reshape(-1)
        self._back = self._order.argsort()[-(kernel**2) * inputs :]

    def run(self, given: Pixels, arrays: Arrays) -> tuple[Cells, tuple[Pixels, Cells]]:
        ordered = _take_rows(arrays[0].reshape(-1), self._order, self.out_channels)
        out = _forward(given, self._by_place, self._canvas, ordered, arrays[1])
        return out, (given, out)

    def run_backward(
        self, kept: tuple[Pixels, Cells], arrays: Arrays, grad: np.ndarray
    ) -> tuple[np.ndarray, Arrays]:
        """The screen needs no gradient, so an empty one stands for it."""
        size = len(self._order) * self.out_channels
        ordered, bias_grad = _backward(kept[0], self._by_place, self._canvas, kept[1], size, grad)
        weight_grad = _take_rows(ordered, self._back, self.out_channels)
        return grad[:0], (weight_grad.reshape(arrays[0].shape), bias_grad)
