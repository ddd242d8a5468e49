"""The `motion` trunk's two convolutions on a CPU, visiting only what differs from the background.

Most of a game's screen equals its background, so most cells of the first layer rest at their bias.
The second layer starts from what it puts out when all cells rest, and adds the changes.

A pixel lies in one block of 3x3, and so reaches 2x2 cells: two runs of 64 floats. The grid of
cells has a border, so that no pixel needs a check of its bounds.
"""

import math
from collections.abc import Sequence
from typing import Any

import numpy as np
import torch
from torch import Tensor

from agent.core.jit import vectorized
from agent.networks import simd
from agent.networks.simd import add_scaled, store

# Constants rather than arguments, so that the compiler unrolls the loops.
CHANNELS = 32
KERNEL, STRIDE = 6, 3
NEXT_KERNEL, NEXT_STRIDE = 3, 2
_TAPS, _PAIR = NEXT_KERNEL**2, 2 * CHANNELS
_load_cell, _load_pair = simd.loader(CHANNELS), simd.loader(_PAIR)


def output_size(side: int) -> int:
    """Rounded up, as if the frame went on as background, so that no edge goes unseen."""
    reach = KERNEL + (NEXT_KERNEL - 1) * STRIDE
    if side < reach:
        raise ValueError(f"it needs at least {reach} pixels a side")
    return math.ceil((side - reach) / (STRIDE * NEXT_STRIDE)) + 1


def padding(side: int) -> int:
    return (_map_size(output_size(side)) - 1) * STRIDE + KERNEL - side


def _map_size(outputs: int) -> int:
    return (outputs - 1) * NEXT_STRIDE + NEXT_KERNEL


@vectorized
def _rearrange(weight: np.ndarray, by_pixel: np.ndarray, scale: float, backward: bool) -> None:
    """Between (kernel row, kernel column, frame) and (place in block, frame, one of four cells)."""
    for y in range(KERNEL):
        for x in range(KERNEL):
            place, cell = y % STRIDE * STRIDE + x % STRIDE, 3 - 2 * (y // STRIDE) - x // STRIDE
            for frame in range(weight.shape[2]):
                for channel in range(CHANNELS):
                    if backward:
                        weight[y, x, frame, channel] = by_pixel[place, frame, cell, channel] * scale
                    else:
                        by_pixel[place, frame, cell, channel] = weight[y, x, frame, channel] * scale


@vectorized
def _changed_pixels(stack: np.ndarray, background: np.ndarray, found: np.ndarray) -> int:
    """Fill `found` with the flat positions where any frame differs from the background."""
    pixels = background.shape[1]
    words = np.zeros(-(-pixels // 8), np.uint64)  # to pass over eight pixels at a time
    differs, count = words.view(np.uint8), np.uint64(0)
    for frame in range(len(stack)):
        shown, still = stack[frame], background[frame % len(background)]
        for pixel in range(pixels):
            differs[pixel] |= shown[pixel] ^ still[pixel]
    for word in range(len(words)):
        if words[word]:
            for bit in range(8):
                found[count] = 8 * word + bit
                count += np.uint64(differs[np.uint64(8 * word + bit)] != 0)
    return int(count)


@vectorized
def _first_layer(
    stack: np.ndarray,
    shift: int,
    background: np.ndarray,
    width: int,
    by_pixel: np.ndarray,
    cells: np.ndarray,
    active: np.ndarray,
    backward: bool,
) -> None:
    """Add each changed pixel's share to `cells`, or, going backward, to the gradient `by_pixel`."""
    frames, planes, columns = len(stack), len(background), active.shape[1]
    older, below = frames - planes, columns * CHANNELS
    found, values = np.empty(background.shape[1] + 8, np.uint32), np.empty(frames, np.float32)
    for at in range(_changed_pixels(stack, background, found)):
        pixel = found[at]
        y = np.uint32(pixel // np.uint32(width))
        shifted = pixel - y * width + shift
        if not 0 <= shifted < (columns - 1) * STRIDE:
            continue
        x = np.uint32(shifted)
        for plane in range(planes):
            newest = np.float32(stack[np.uint64(older + plane), pixel])
            values[np.uint64(older + plane)] = newest - np.float32(background[plane, pixel])
            frame = np.uint64(plane)
            while frame < older:
                values[frame] = np.float32(stack[frame, pixel]) - newest
                frame += np.uint64(planes)
        row, column = y // np.uint32(STRIDE), x // np.uint32(STRIDE)
        cell = (row * columns + column) * CHANNELS
        tap = ((y - row * STRIDE) * STRIDE + x - column * STRIDE) * frames * 2 * _PAIR
        upper, lower = _load_pair(cells, cell), _load_pair(cells, cell + below)
        if backward:
            for index in range(frames):
                first, value = tap + index * 2 * _PAIR, values[index]
                store(by_pixel, first, add_scaled(_load_pair(by_pixel, first), value, upper))
                store(
                    by_pixel,
                    first + _PAIR,
                    add_scaled(_load_pair(by_pixel, first + _PAIR), value, lower),
                )
        else:
            for index in range(frames):
                first, value = tap + index * 2 * _PAIR, values[index]
                upper = add_scaled(upper, value, _load_pair(by_pixel, first))
                lower = add_scaled(lower, value, _load_pair(by_pixel, first + _PAIR))
            store(cells, cell, upper)
            store(cells, cell + below, lower)
            next_row, next_column = row + np.uint32(1), column + np.uint32(1)
            active[row, column] = active[row, next_column] = True
            active[next_row, column] = active[next_row, next_column] = True


@vectorized
def _aligned_zeros(count: int) -> np.ndarray:
    """A run that straddles two cache lines takes twice as long to load."""
    room = np.zeros(count + 16, np.float32)
    start = -(np.int64(room.ctypes.data) // 4) % 16
    return room[start : start + count]


@vectorized
def _forward(
    stacks: np.ndarray,
    shifts: np.ndarray,
    background: np.ndarray,
    width: int,
    scale: float,
    layers: tuple[np.ndarray, np.ndarray, np.ndarray, np.ndarray],
    changes: np.ndarray,
    active: np.ndarray,
    outputs: np.ndarray,
) -> None:
    """Fill `outputs`, and `changes` with how far the active cells are from rest after the ReLU."""
    weight, bias, second, second_bias = layers
    frames, columns, count = stacks.shape[1], active.shape[2], changes.shape[1]
    by_pixel = _aligned_zeros(weight.size).reshape(STRIDE**2, frames, 4, CHANNELS)
    _rearrange(weight, by_pixel, scale, False)
    cells, by_input = _aligned_zeros(count * CHANNELS), _aligned_zeros(second.size)
    rest, resting, zeros = (
        np.maximum(bias, np.float32(0)),
        second_bias.copy(),
        _aligned_zeros(CHANNELS),
    )
    for output in range(CHANNELS):
        for at in range(_TAPS * CHANNELS):
            by_input[at * CHANNELS + output] = second[output, at]
            resting[output] += second[output, at] * rest[at % CHANNELS]
    for sample in range(len(stacks)):
        change, lit = changes[sample % len(changes)], active[sample].reshape(-1)
        _first_layer(
            stacks[sample],
            shifts[sample],
            background,
            width,
            by_pixel,
            cells,
            active[sample],
            False,
        )
        for cell in range(count):
            if lit[cell]:
                value = simd.relu(simd.add(_load_cell(cells, cell * CHANNELS), _load_cell(bias, 0)))
                store(
                    change, cell * CHANNELS, add_scaled(value, np.float32(-1), _load_cell(rest, 0))
                )
                store(cells, cell * CHANNELS, _load_cell(zeros, 0))
        out = outputs[sample]
        for row in range(out.shape[0]):
            for column in range(out.shape[1]):
                # Four sums, so that none has to wait for its own last addition.
                one = _load_cell(resting, 0)
                two = three = four = _load_cell(zeros, 0)
                for tap in range(_TAPS):
                    read = _cell_read(row, column, tap, columns)
                    if lit[read]:
                        for channel in range(0, CHANNELS, 4):
                            at = (tap * CHANNELS + channel) * CHANNELS
                            one = add_scaled(one, change[read, channel], _load_cell(by_input, at))
                            two = add_scaled(
                                two, change[read, channel + 1], _load_cell(by_input, at + CHANNELS)
                            )
                            three = add_scaled(
                                three,
                                change[read, channel + 2],
                                _load_cell(by_input, at + 2 * CHANNELS),
                            )
                            four = add_scaled(
                                four,
                                change[read, channel + 3],
                                _load_cell(by_input, at + 3 * CHANNELS),
                            )
                total = simd.add(simd.add(one, two), simd.add(three, four))
                store(out, (row * out.shape[1] + column) * CHANNELS, simd.relu(total))


@vectorized
def _cell_read(row: int, column: int, tap: int, columns: int) -> np.uint64:
    """The cell that one tap of one output reads, in the grid with its border."""
    y, x = row * NEXT_STRIDE + tap // NEXT_KERNEL, column * NEXT_STRIDE + tap % NEXT_KERNEL
    return np.uint64((y + 1) * columns + x + 1)


@vectorized
def _backward(
    stacks: np.ndarray,
    shifts: np.ndarray,
    background: np.ndarray,
    width: int,
    scale: float,
    layers: tuple[np.ndarray, np.ndarray, np.ndarray, np.ndarray],
    changes: np.ndarray,
    active: np.ndarray,
    outputs: np.ndarray,
    output_grads: np.ndarray,
    grads: tuple[np.ndarray, np.ndarray, np.ndarray, np.ndarray],
) -> None:
    weight, bias, second, _ = layers
    weight_grad, bias_grad, second_grad, second_bias_grad = grads
    bias_grad[:], second_grad[:], second_bias_grad[:] = 0, 0, 0
    columns, count, rest = active.shape[2], changes.shape[1], np.maximum(bias, np.float32(0))
    by_pixel = _aligned_zeros(weight.size).reshape(STRIDE**2, stacks.shape[1], 4, CHANNELS)
    cells = _aligned_zeros(count * CHANNELS).reshape(count, CHANNELS)
    starts, values = np.empty(CHANNELS + 1, np.int64), np.empty(CHANNELS + 1, np.float32)
    for sample in range(len(stacks)):
        change, lit = changes[sample], active[sample].reshape(-1)
        cells[:] = 0
        for row in range(outputs.shape[1]):
            for column in range(outputs.shape[2]):
                live = np.uint64(0)  # the output channels that passed their ReLU
                for output in range(CHANNELS):
                    starts[live] = output * _TAPS * CHANNELS
                    values[live] = output_grads[sample, row, column, output]
                    passed = outputs[sample, row, column, output] > 0
                    second_bias_grad[output] += values[live] * np.float32(passed)
                    live += np.uint64(passed)
                for tap in range(_TAPS):
                    cell = _cell_read(row, column, tap, columns)
                    if lit[cell]:
                        at = np.int64(cell) * CHANNELS
                        total, changed = _load_cell(cells, at), _load_cell(change, at)
                        for index in range(live):
                            link, value = starts[index] + tap * CHANNELS, values[index]
                            total = add_scaled(total, value, _load_cell(second, link))
                            store(
                                second_grad,
                                link,
                                add_scaled(_load_cell(second_grad, link), value, changed),
                            )
                        store(cells, at, total)
        for place in range(count):
            if lit[place]:
                for channel in range(CHANNELS):
                    whole = cells[place, channel]
                    through = whole * np.float32(change[place, channel] > -rest[channel])
                    bias_grad[channel] += through - whole * np.float32(rest[channel] > 0)
                    cells[place, channel] = through
        _first_layer(
            stacks[sample],
            shifts[sample],
            background,
            width,
            by_pixel,
            cells.reshape(-1),
            active[sample],
            True,
        )
    _rearrange(weight_grad, by_pixel, scale, True)
    for output in range(CHANNELS):  # the share of the cells at rest
        for entry in range(_TAPS * CHANNELS):
            channel, summed = entry % CHANNELS, second_bias_grad[output]
            second_grad[output, entry] += summed * rest[channel]
            bias_grad[channel] += summed * second[output, entry] * np.float32(rest[channel] > 0)


def forward(
    stacks: np.ndarray,
    shifts: np.ndarray,
    background: np.ndarray,
    scale: Any,
    layers: Sequence[np.ndarray],
    keep: bool,
) -> tuple[np.ndarray, tuple[Any, ...]]:
    """Byte stacks, each moved right by its shift, to features; if `keep`, what `backward` needs.

    `background` is (plane, height, width). `layers` are the first weight, as (kernel row, kernel
    column, frame, channel), its bias, the second, as (output, tap * channel), and its bias.
    """
    batch, frames, height, width = stacks.shape
    if (frames, height, width) != (layers[0].shape[2], *background.shape[1:]):
        raise ValueError(f"stacks of shape {stacks.shape} do not fit this network")
    rows, columns = output_size(height), output_size(width)
    active = np.zeros((batch, _map_size(rows) + 2, _map_size(columns) + 2), bool)
    changes = np.empty((batch if keep else 1, math.prod(active.shape[1:]), CHANNELS), np.float32)
    outputs = np.empty((batch, rows, columns, CHANNELS), np.float32)
    pixels = np.ascontiguousarray(stacks).reshape(batch, frames, height * width)
    still = background.reshape(len(background), -1)
    kept: Any = (pixels, shifts, still, width, scale, tuple(layers), changes, active, outputs)
    _forward(*kept)
    return outputs.reshape(batch, rows * columns * CHANNELS), kept


def backward(kept: tuple[Any, ...], grad: np.ndarray, grads: Sequence[np.ndarray]) -> None:
    """Fill `grads`, which are shaped as the layers are."""
    _backward(*kept, grad.reshape(kept[-1].shape), tuple(grads))  # type: ignore[call-arg]


class Convolutions(torch.autograd.Function):
    """`forward` and `backward` for autograd. `pixels` are the arguments before `layers`."""

    @staticmethod
    def forward(ctx: Any, pixels: tuple[Any, Any, Any, Any], *layers: Tensor) -> Tensor:
        arrays = [np.ascontiguousarray(each.numpy(force=True)) for each in layers]
        features, ctx.kept = forward(*pixels, arrays, keep=any(ctx.needs_input_grad))
        ctx.shapes = [each.shape for each in layers]
        return torch.from_numpy(features)

    @staticmethod
    def backward(ctx: Any, *grads: Tensor) -> tuple[Tensor | None, ...]:
        found = [torch.empty(shape) for shape in ctx.shapes]
        backward(ctx.kept, grads[0].contiguous().numpy(), [each.numpy() for each in found])
        return None, *found
