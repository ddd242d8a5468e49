"""A convolution and its ReLU over maps that are mostly zero, such as a screen less its background.

Each pixel that is not zero adds its weights to the square of outputs that see it. They lie on a
canvas with margins, so that a pixel at an edge is like any other.
"""

import math
from typing import Any, NamedTuple

import numpy as np

from agent.core.jit import vectorized
from agent.networks.compiled import simd
from agent.networks.compiled.chain import Arrays
from agent.networks.compiled.convolution import Cells, Convolution
from agent.networks.compiled.simd import BAND, add_into, add_scaled, aligned_empty, store

_MOST_BANDS = 256  # in a square, since its loops are unrolled
_load = simd.loader(BAND)
_ZEROS = np.zeros(BAND, np.float32)


class Pixels(NamedTuple):
    """What is not zero in a batch of maps."""

    starts: np.ndarray  # of each sample's pixels
    places: np.ndarray  # in the sample's flattened maps
    values: np.ndarray


class _Canvas(NamedTuple):
    corners: np.ndarray  # by place: the first cell that sees it, and where its weights start
    reach: int  # the side of the square of cells that see a pixel
    bands: tuple[int, ...]  # of that square, from its corner. As a tuple, its loops are unrolled
    height: int
    width: int
    rows: int  # of real outputs, which start after a margin of `reach - 1`
    columns: int


@vectorized
def _find_outputs(pixels: Pixels, canvas: _Canvas, depth: int) -> tuple[np.ndarray, int]:
    """Where each output's row starts, and the size of all rows. Those at rest share the first."""
    starts = np.empty((len(pixels.starts) - 1, canvas.rows, canvas.columns), np.int64)
    touched, end = np.empty(canvas.height * canvas.width, np.uint8), depth
    seen, places, corners = np.empty_like(touched), pixels.places, canvas.corners
    for sample in range(len(starts)):
        touched[:], seen[:] = 0, 0
        for at in range(pixels.starts[sample], pixels.starts[sample + 1]):
            touched[corners[places[np.uint64(at)], 0]] = 1
        for y in range(canvas.reach):
            for x in range(canvas.reach):
                moved = touched[y * canvas.width + x :]
                for cell in range(len(moved)):
                    seen[cell] |= moved[cell]
        for row in range(canvas.rows):
            for column in range(canvas.columns):
                sees = seen[np.uint64(row * canvas.width + column)]
                starts[sample, row, column] = end * sees
                end += depth * sees
    return starts, end


@vectorized
def _forward(pixels: Pixels, canvas: _Canvas, weights: np.ndarray, bias: np.ndarray) -> Cells:
    depth, reach, corners = len(bias), canvas.reach, canvas.corners
    starts, size = _find_outputs(pixels, canvas, depth)
    out, sums = aligned_empty(size), aligned_empty(canvas.height * canvas.width * depth)
    bands, line, places, values = canvas.bands, canvas.width * depth, pixels.places, pixels.values
    for channel in range(depth):
        out[channel] = max(bias[channel], 0)
    for sample in range(len(starts)):
        sums[:] = 0
        for at in range(np.uint64(pixels.starts[sample]), np.uint64(pixels.starts[sample + 1])):
            place, value = places[at], values[at]
            target, source = depth * np.int64(corners[place, 0]), np.int64(corners[place, 1])
            for band in range(len(bands)):
                total, run = _load(sums, target + bands[band]), _load(weights, source + band * BAND)
                store(sums, target + bands[band], add_scaled(total, value, run))
        for row in range(canvas.rows):
            for column in range(canvas.columns):
                start = starts[sample, row, column]
                cell = (row + reach - 1) * line + (column + reach - 1) * depth
                for band in range(0, depth if start else 0, BAND):
                    total = add_scaled(_load(bias, band), np.float32(1), _load(sums, cell + band))
                    store(out, start + band, simd.where_positive(total, total))
    return Cells(out, starts, depth)


@vectorized
def _backward(
    pixels: Pixels, canvas: _Canvas, out: Cells, size: int, out_grad: np.ndarray
) -> tuple[np.ndarray, np.ndarray]:
    depth, reach, corners, passed = out.depth, canvas.reach, canvas.corners, out.values
    weight_grad, grad = aligned_empty(size), aligned_empty(canvas.height * canvas.width * depth)
    bands, line, places, values = canvas.bands, canvas.width * depth, pixels.places, pixels.values
    weight_grad[:], grad[:] = 0, 0
    bias_grad = out_grad[:depth] * (passed[:depth] > 0)
    for sample in range(len(out.starts)):
        for row in range(canvas.rows):  # what earlier samples left elsewhere is never read
            for column in range(canvas.columns):
                start = out.starts[sample, row, column]
                cell = (row + reach - 1) * line + (column + reach - 1) * depth
                for band in range(0, depth if start else 0, BAND):
                    own = simd.where_positive(
                        _load(passed, start + band), _load(out_grad, start + band)
                    )
                    store(grad, cell + band, own)
                    add_into(bias_grad, band, own)
        for at in range(np.uint64(pixels.starts[sample]), np.uint64(pixels.starts[sample + 1])):
            place, value = places[at], values[at]
            source, target = depth * np.int64(corners[place, 0]), np.int64(corners[place, 1])
            for band in range(len(bands)):
                total, run = (
                    _load(weight_grad, target + band * BAND),
                    _load(grad, source + bands[band]),
                )
                store(weight_grad, target + band * BAND, add_scaled(total, value, run))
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


def fits(channels: int, kernel: int, stride: int) -> bool:
    return channels % BAND == 0 and math.ceil(kernel / stride) ** 2 * channels <= _MOST_BANDS * BAND


class FirstConvolution(Convolution):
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
        corners = np.stack([y // stride * width + x // stride, kind * reach**2 * channels], 1)
        bands = tuple(
            y * width * channels + x for y in range(reach) for x in range(0, reach * channels, BAND)
        )
        self._canvas = _Canvas(
            corners.astype(np.uint32), reach, bands, height, width, rows, columns
        )

        # The weights by kind of pixel and then by cell, in which order the loops read them.
        plane, y, x, down, across = np.indices((inputs, stride, stride, reach, reach))
        y, x = y + stride * (reach - 1 - down), x + stride * (reach - 1 - across)
        self._order = np.where(np.maximum(y, x) < kernel, (y * kernel + x) * inputs + plane, -1)
        self._order = self._order.reshape(-1)
        self._back = self._order.argsort()[-(kernel**2) * inputs :]

    def run(self, given: Any, weights: Arrays) -> tuple[Cells, object]:
        by_input = weights[0].transpose(2, 3, 1, 0).reshape(-1)
        ordered = _take_rows(by_input, self._order, self.out_channels)
        out = _forward(given, self._canvas, ordered, weights[1])
        return out, (given, self._canvas, out, len(ordered))

    def run_backward(self, kept: Any, weights: Arrays, grad: np.ndarray) -> tuple[Any, Arrays]:
        ordered, bias_grad = _backward(*kept, grad)  # type: ignore[call-arg]
        weight_grad = _take_rows(ordered, self._back, self.out_channels)
        weight_grad = weight_grad.reshape(*self.kernel_size, -1, self.out_channels)
        return None, (weight_grad.transpose(3, 2, 0, 1), bias_grad)
