"""The `motion` trunk's two convolutions on a CPU, visiting only what differs from the background.

Most of a game's screen equals its background, so most cells of the first layer rest at their bias.
These loops give the second layer's change from what it puts out when all cells rest.
"""

import math
from collections.abc import Callable
from typing import Any

import numpy as np
import torch

from agent.core.jit import vectorized
from agent.networks.motion import lanes
from agent.networks.motion.lanes import add_scaled, load, store

# Constants rather than arguments, so that the compiler unrolls the loops.
CHANNELS = lanes.WIDTH
KERNEL, STRIDE = 6, 3
NEXT_KERNEL, NEXT_STRIDE = 3, 2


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
def _readers(at: int, kernel: int, stride: int, count: int) -> tuple[int, int]:
    """The range of a convolution's outputs that read input `at`, along one axis."""
    return max(at - kernel + stride, 0) // stride, min(at // stride + 1, count)


@vectorized
def _changed_pixels(stack: np.ndarray, background: np.ndarray) -> np.ndarray:
    """The flat positions where any frame differs from the background."""
    words = np.zeros(-(-len(background) // 8), np.uint64)  # to pass over eight pixels at a time
    differs, found, count = words.view(np.uint8), np.empty(8 * len(words), np.uint32), 0
    for index in range(len(stack)):
        frame = stack[index]
        for pixel in range(len(background)):
            differs[pixel] |= frame[pixel] ^ background[pixel]
    for word in range(len(words)):
        if words[word]:
            for pixel in range(8 * word, 8 * word + 8):
                found[count] = pixel
                count += differs[pixel] != 0
    return found[:count]


@vectorized
def _first_layer(
    stack: np.ndarray,
    shift: int,
    background: np.ndarray,
    weight: np.ndarray,
    cells: np.ndarray,
    active: np.ndarray,
    backward: bool,
) -> None:
    """Add each changed pixel's share to `cells`, or, going backward, to the gradient `weight`."""
    frames, width, flat = len(stack), np.uint32(background.shape[1]), background.reshape(-1)
    values = np.empty(frames, np.float32)
    for pixel in _changed_pixels(stack, flat):
        newest = np.float32(stack[frames - 1, pixel])
        for frame in range(frames - 1):
            values[frame] = np.float32(stack[frame, pixel]) - newest
        values[frames - 1] = newest - np.float32(flat[pixel])
        y, x = np.int64(pixel // width), pixel % width + shift
        top, bottom = _readers(y, KERNEL, STRIDE, active.shape[0])  # type: ignore[arg-type]
        left, right = _readers(x, KERNEL, STRIDE, active.shape[1])
        for row in range(top, bottom):
            for column in range(left, right):
                cell = row * active.shape[1] + column
                tap = ((y - row * STRIDE) * KERNEL + x - column * STRIDE) * frames
                held = load(cells, cell)
                if backward:
                    for frame in range(frames):
                        total = add_scaled(load(weight, tap + frame), values[frame], held)
                        store(weight, tap + frame, total)
                else:
                    for frame in range(frames):
                        held = add_scaled(held, values[frame], load(weight, tap + frame))
                    store(cells, cell, held)
                    active[row, column] = True


@vectorized
def _links(active: np.ndarray, rows: int, columns: int, found: np.ndarray) -> np.ndarray:
    """Each active cell with each output that reads it, and the first weight row between them."""
    count = 0
    for y in range(active.shape[0]):
        top, bottom = _readers(y, NEXT_KERNEL, NEXT_STRIDE, rows)
        for x in range(active.shape[1]):
            if active[y, x]:
                left, right = _readers(x, NEXT_KERNEL, NEXT_STRIDE, columns)
                for row in range(top, bottom):
                    for column in range(left, right):
                        tap = (y - row * NEXT_STRIDE) * NEXT_KERNEL + x - column * NEXT_STRIDE
                        found[count, 0] = y * active.shape[1] + x
                        found[count, 1] = row * columns + column
                        found[count, 2] = tap * CHANNELS
                        count += 1
    return found[:count]


@vectorized
def _forward(
    stacks: np.ndarray,
    shifts: np.ndarray,
    background: np.ndarray,
    weight: np.ndarray,
    bias: np.ndarray,
    second: np.ndarray,
    changes: np.ndarray,
    active: np.ndarray,
    outputs: np.ndarray,
) -> None:
    """Fill `outputs`, and `changes` with how far the active cells are from rest after the ReLU."""
    _, rows, columns, _ = outputs.shape
    found = np.empty((rows * columns * NEXT_KERNEL**2, 3), np.uint32)
    cells, rest = np.zeros_like(changes[0]), np.maximum(bias, np.float32(0))
    for sample in range(len(stacks)):
        change, output = changes[sample], outputs[sample].reshape(-1, CHANNELS)
        _first_layer(
            stacks[sample], shifts[sample], background, weight, cells, active[sample], False
        )
        for cell in np.flatnonzero(active[sample]):
            for channel in range(CHANNELS):
                lit = max(cells[cell, channel] + bias[channel], np.float32(0))
                change[cell, channel], cells[cell, channel] = lit - rest[channel], 0
        links = _links(active[sample], rows, columns, found)
        for link in range(len(links)):
            cell, reader, tap = links[link, 0], links[link, 1], links[link, 2]
            total = load(output, reader)
            for channel in range(CHANNELS):
                total = add_scaled(total, change[cell, channel], load(second, tap + channel))
            store(output, reader, total)


@vectorized
def _backward(
    stacks: np.ndarray,
    shifts: np.ndarray,
    background: np.ndarray,
    bias: np.ndarray,
    transposed: np.ndarray,
    changes: np.ndarray,
    active: np.ndarray,
    output_grads: np.ndarray,
    weight_grad: np.ndarray,
    bias_grad: np.ndarray,
    second_grad: np.ndarray,
) -> None:
    _, rows, columns, _ = output_grads.shape
    found = np.empty((rows * columns * NEXT_KERNEL**2, 3), np.uint32)
    cells, rest = np.empty_like(changes[0]), np.maximum(bias, np.float32(0))
    for sample in range(len(stacks)):
        change, grad = changes[sample], output_grads[sample].reshape(-1, CHANNELS)
        cells[:] = 0
        links = _links(active[sample], rows, columns, found)
        for link in range(len(links)):
            cell, reader, tap = links[link, 0], links[link, 1], links[link, 2]
            total, incoming = load(cells, cell), load(grad, reader)
            for channel in range(CHANNELS):
                at = tap + channel
                total = add_scaled(total, grad[reader, channel], load(transposed, at))
                summed = add_scaled(load(second_grad, at), change[cell, channel], incoming)
                store(second_grad, at, summed)
            store(cells, cell, total)
        for cell in np.flatnonzero(active[sample]):
            for channel in range(CHANNELS):
                whole = cells[cell, channel]
                passed = whole * np.float32(change[cell, channel] > -rest[channel])
                bias_grad[channel] += passed - whole * np.float32(rest[channel] > 0)
                cells[cell, channel] = passed
        _first_layer(
            stacks[sample], shifts[sample], background, weight_grad, cells, active[sample], True
        )


def _table(tensor: torch.Tensor) -> np.ndarray:
    return tensor.detach().contiguous().numpy().reshape(-1, CHANNELS)


class _SparseChange(torch.autograd.Function):
    """Byte stacks -> the second layer's change from rest, shaped (batch, rows, columns, channel).

    `shifts` moves each stack to the right. `weight` is laid out (kernel row, kernel column,
    frame, channel), and `second` (output channel, kernel row * kernel column * input channel).
    """

    @staticmethod
    def forward(
        ctx: Any,
        stacks: torch.Tensor,
        shifts: torch.Tensor,
        background: torch.Tensor,
        weight: torch.Tensor,
        bias: torch.Tensor,
        second: torch.Tensor,
    ) -> torch.Tensor:
        if stacks.shape[1:] != (weight.shape[2], *background.shape):  # the loops would not notice
            raise ValueError(f"stacks of shape {tuple(stacks.shape)} do not fit this network")
        batch, sides = len(stacks), [output_size(side) for side in background.shape]
        active = np.zeros((batch, *map(_map_size, sides)), bool)
        changes = np.empty((batch, active[0].size, CHANNELS), np.float32)
        outputs = torch.zeros(batch, *sides, CHANNELS)
        pixels = (stacks.contiguous().flatten(2).numpy(), shifts.numpy(), background.numpy())
        biases = bias.detach().numpy()
        layers = (_table(weight), biases, _table(second.T))
        _forward(*pixels, *layers, changes, active, outputs.numpy())
        ctx.kept = (pixels, biases, second, changes, active, weight.shape)
        return outputs

    @staticmethod
    def backward(ctx: Any, *grads: torch.Tensor) -> tuple[torch.Tensor | None, ...]:
        (stacks, shifts, background), biases, second, changes, active, shape = ctx.kept
        transposed = _table(second.unflatten(1, (-1, CHANNELS)).transpose(0, 1))
        weight, bias = torch.zeros(shape), torch.zeros(CHANNELS)
        second = torch.zeros(transposed.shape)
        _backward(
            *(stacks, shifts, background, biases, transposed, changes, active),
            *(grads[0].contiguous().numpy(), _table(weight), bias.numpy(), second.numpy()),
        )
        return None, None, None, weight, bias, second.T


change_from_rest: Callable[..., torch.Tensor] = _SparseChange.apply
