"""The `motion` trunk: what differs from the background, and then a list of layers."""

import math
from collections.abc import Sequence
from itertools import takewhile
from typing import Any, NamedTuple

import numpy as np
import torch
from numba.cpython.unsafe.numbers import trailing_zeros
from torch import Tensor, nn
from torch.nn import functional

from agent.core import plugins
from agent.core.jit import vectorized
from agent.networks.compiled import chain, first_convolution, simd
from agent.networks.compiled.chain import Arrays, Layer
from agent.networks.compiled.convolution import Convolution, Flatten, ToCells, ToMaps
from agent.networks.compiled.first_convolution import FirstConvolution, Pixels
from agent.networks.compiled.simd import BAND, COMPARED
from agent.networks.layers import Own, evaluating

_CLEAR_EFFECT = 4  # as an F statistic, which is near 1 by chance
_CLEAR_LEAD = 3  # of one axis over the other


def steered_axes(before: np.ndarray, actions: np.ndarray, after: np.ndarray) -> np.ndarray:
    """For (down, right): whether the actions move things along that axis and hardly the other.

    The frames are distances from the background. Per axis, this is an analysis of variance of the
    direction of the optical flow, by action.
    """
    _, group, counts = np.unique(actions, return_inverse=True, return_counts=True)
    effects = np.zeros(2)
    for axis in range(2):
        slopes = np.roll(before, -1, 1 + axis) - np.roll(before, 1, 1 + axis)
        flow = (slopes * after).sum((1, 2))
        direction = np.sign(flow - np.median(flow))
        between = (np.bincount(group, direction - direction.mean()) ** 2 / counts).sum()
        effects[axis] = between / max((len(counts) - 1) * direction.var(), 1e-9)
    return (effects > _CLEAR_EFFECT) & (effects > _CLEAR_LEAD * effects[::-1])


@vectorized
def _changes(
    stacks: np.ndarray,
    shifts: np.ndarray,
    background: np.ndarray,
    scale: np.float32,
    padded: tuple[int, int],
) -> Pixels:
    (batch, frames, height, width), planes = stacks.shape, len(background)
    older, size = frames - planes, height * width
    ys, xs = np.divmod(np.arange(size), width)
    spread = ys * padded[1] + xs
    starts, count = np.zeros(batch + 1, np.int64), np.uint64(0)
    places, values = np.empty(stacks.size + 1, np.uint32), np.empty(stacks.size + 1, np.float32)
    for sample in range(batch):
        stack, shift = stacks[sample].reshape(frames, size), shifts[sample]
        for frame in range(frames):
            shown, corner = stack[frame], frame * padded[0] * padded[1] + shift
            less = stack[older + frame % planes] if frame < older else background[frame - older]
            for start in range(0, size, COMPARED):
                first = min(start, size - COMPARED)  # the last run overlaps the one before
                bits = simd.unequal(shown, less, first) >> np.uint64(start - first)
                while bits:
                    pixel = np.uint64(start) + trailing_zeros(bits)
                    bits &= bits - np.uint64(1)
                    places[count] = corner + spread[pixel]
                    values[count] = scale * np.float32(np.int64(shown[pixel]) - less[pixel])
                    count += np.uint64(np.uint64(xs[pixel] + shift) < np.uint64(padded[1]))
        starts[sample + 1] = count
    return Pixels(starts, places, values)


class Motion(nn.Module, Layer):
    """The newest frame less the background, and each older frame less the newest."""

    background: Tensor
    scale: Tensor
    steered: Tensor
    calibrated: Tensor
    reads = torch.uint8

    def __init__(
        self, shape: tuple[int, ...], planes: int, padded: tuple[int, int], scrolls: bool
    ) -> None:
        """The maps go on as background up to `padded`. What `scrolls` on both axes has none."""
        super().__init__()
        self.shape, self.planes, self.padded, self.scrolls = tuple(shape), planes, padded, scrolls
        self.register_buffer(
            "background", torch.zeros(planes * shape[1], shape[2], dtype=torch.uint8)
        )
        self.register_buffer("scale", torch.tensor(1 / 255))
        self.register_buffer("steered", torch.zeros(2, dtype=torch.bool))
        self.register_buffer("calibrated", torch.tensor(False))

    def calibrate(self, stacks: Tensor, actions: Tensor, next_stacks: Tensor) -> None:
        if self.calibrated:  # by the run that these weights came from
            return
        frames, later = (
            each[:, -self.planes :].flatten(1, 2).cpu().numpy() for each in (stacks, next_stacks)
        )
        # A median, unlike a mean, equals most pixels exactly, and so makes the input sparse.
        background = np.median(frames, axis=0).astype(np.uint8) * (not self.scrolls)
        before, after = (np.abs(each.astype(np.float32) - background) for each in (frames, later))
        peak = float(before.max(axis=(1, 2)).mean())
        self.background.copy_(torch.from_numpy(background))
        self.scale.fill_(3 / max(peak, 16))  # the floor guards against a warm-up that is still
        self.steered.copy_(torch.from_numpy(steered_axes(before, actions.cpu().numpy(), after)))
        self.calibrated.fill_(True)

    def draw_shifts(self, count: int, most: int) -> Tensor:
        """How far to move each stack sideways, which is not at all unless the actions steer so.

        Vertical shifts slow learning, even where the actions steer that way.
        """
        shifts = torch.zeros(count, dtype=torch.int64, device=self.steered.device)
        return shifts.random_(-most, most + 1) * self.steered[1] if most else shifts

    def forward(self, stacks: Tensor, shifts: Tensor) -> Tensor:
        older, newest = stacks[:, : -self.planes].float(), stacks[:, -self.planes :].float()
        background = self.background.unflatten(0, (self.planes, -1))
        repeated = newest.repeat(1, older.shape[1] // self.planes, 1, 1)
        maps = torch.cat([older - repeated, newest - background], dim=1) * self.scale
        (height, width), (rows, columns) = stacks.shape[2:], self.padded
        sources = torch.arange(columns, device=maps.device) - shifts[:, None]
        # Whatever comes from beyond either edge is read from one column of zeros.
        sources = sources.where((sources >= 0) & (sources < width), width)[:, None, None]
        maps = functional.pad(maps, (0, 1, 0, rows - height))
        return maps.gather(3, sources.expand(-1, maps.shape[1], rows, -1))

    def run(self, given: Arrays, weights: Arrays) -> tuple[Pixels, object]:
        stacks, background = np.ascontiguousarray(given[0]), self.background.numpy()
        background, scale = background.reshape(self.planes, -1), np.float32(self.scale.item())
        return _changes(stacks, given[1], background, scale, self.padded), None

    def run_backward(self, kept: None, weights: Arrays, grad: np.ndarray) -> tuple[None, Arrays]:
        return None, ()


class Conv(NamedTuple):
    """`conv(...)` in `network.trunk_layers`: a convolution and its ReLU."""

    channels: int
    kernel: int
    stride: int = 1


def _padded(side: int, convolutions: list[Conv]) -> int:
    """Rounded up, as if the frame went on as background, so that no edge goes unseen."""
    if not convolutions:
        return side
    first, *rest = convolutions
    if side < first.kernel:
        raise ValueError("the frame is too small for its kernels")
    outputs = math.ceil((side - first.kernel) / first.stride) + 1
    return (_padded(outputs, rest) - 1) * first.stride + first.kernel


def _read_layer(text: str) -> Conv | nn.Module:
    kind, keywords = plugins.find_call("network.trunk_layers", text, {"conv": Conv})
    with plugins.making("network.trunk_layers", text):
        if kind is Conv and not all(type(n) is int and 0 < n <= 4096 for n in keywords.values()):
            raise ValueError("its sizes must be whole numbers from 1 to 4096")
        return kind(**keywords) if kind is Conv else Own(kind(**keywords))


class MotionTrunk(nn.Sequential):
    def __init__(
        self, shape: tuple[int, ...], planes: int, layers: Sequence[str], scrolls: bool = False
    ) -> None:
        wanted = [_read_layer(text) for text in layers]
        leading: Any = list(takewhile(lambda each: isinstance(each, Conv), wanted))
        padded = _padded(shape[1], leading), _padded(shape[2], leading)
        motion = Motion(shape, planes, padded, scrolls)
        motion.compiles = bool(leading) and first_convolution.fits(*leading[0])
        motion.compiles &= math.prod(shape[1:]) >= COMPARED
        super().__init__(motion)
        in_cells, maps = motion.compiles, torch.zeros(1, shape[0], *motion.padded)
        for layer in wanted:
            compiles = False
            if isinstance(layer, Conv):
                inputs = maps.shape[1]
                if len(self) == 1 and motion.compiles:
                    layer, compiles = FirstConvolution(inputs, *layer, motion.padded), True
                else:
                    compiles = len(self) > 1 and not (inputs % BAND or layer.channels % BAND)
                    layer = Convolution(inputs, *layer)
                layer.compiles = compiles
            if compiles != in_cells:
                self.append(ToCells() if compiles else ToMaps())
            self.append(layer)
            with torch.no_grad(), evaluating(layer):
                in_cells, maps = compiles, layer(maps)
        self.extend([ToMaps()] * in_cells + [Flatten()] * (maps.ndim == 4))
        self.ends_in_relu = bool(wanted) and isinstance(wanted[-1], Conv)

    def calibrate(self, stacks: Tensor, actions: Tensor, next_stacks: Tensor) -> None:
        motion: Any = self[0]
        shape = (-1, *motion.shape)
        motion.calibrate(stacks.reshape(shape), actions, next_stacks.reshape(shape))

    def forward(self, stacks: Tensor, shift: int = 0, then: Sequence[Any] = ()) -> Tensor:
        """A frame's planes may lie one below the other. `then` follows in the same pass."""
        motion: Any = self._modules["0"]
        stacks = stacks.reshape(stacks.shape[0], *motion.shape)
        return chain.run([*self, *then], stacks, motion.draw_shifts(stacks.shape[0], shift))
