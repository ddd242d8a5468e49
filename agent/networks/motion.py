"""The `motion` trunk: what differs from the background, and then a list of layers."""

import math
from collections.abc import Sequence
from itertools import takewhile
from typing import NamedTuple, cast

import numpy as np
import torch
from numba.cpython.unsafe.numbers import trailing_zeros
from torch import Tensor, nn
from torch.nn import functional

from agent.core import plugins
from agent.core.jit import vectorized
from agent.networks.compiled import chain, simd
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
    batch, frames, height, width = stacks.shape
    planes = len(background)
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


class Motion(nn.Module, Layer[Arrays, Pixels, None]):
    """The newest frame less the background, and each older frame less the newest."""

    background: Tensor
    scale: Tensor
    steered: Tensor
    calibrated: Tensor
    reads = torch.uint8

    def __init__(
        self,
        shape: tuple[int, ...],
        planes: int,
        padded: tuple[int, int],
        scrolls: bool,
        compiles: bool,
    ) -> None:
        """The maps go on as background up to `padded`. What `scrolls` on both axes has none."""
        super().__init__()
        self.shape = tuple(shape)
        self.planes = planes
        self.padded = padded
        self.scrolls = scrolls
        self.compiles = compiles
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
        background = np.median(frames, axis=0).astype(np.uint8)
        if self.scrolls:
            background[:] = 0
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
        height, width = stacks.shape[2:]
        rows, columns = self.padded
        sources = torch.arange(columns, device=maps.device) - shifts[:, None]
        # Whatever comes from beyond either edge is read from one column of zeros.
        sources = sources.where((sources >= 0) & (sources < width), width)[:, None, None]
        maps = functional.pad(maps, (0, 1, 0, rows - height))
        return maps.gather(3, sources.expand(-1, maps.shape[1], rows, -1))

    def constants(self) -> Sequence[Tensor]:
        return self.background.view(self.planes, -1), self.scale

    def run(self, given: Arrays, arrays: Arrays) -> tuple[Pixels, None]:
        """`given` are the stacks and their shifts."""
        stacks = np.ascontiguousarray(given[0]).reshape(-1, *self.shape)
        return _changes(stacks, given[1], arrays[0], np.float32(arrays[1]), self.padded), None

    def run_backward(
        self, kept: None, arrays: Arrays, grad: np.ndarray
    ) -> tuple[np.ndarray, Arrays]:
        return grad, ()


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
    """`Motion`, and then the layers of `network.trunk_layers`."""

    def __init__(
        self, shape: tuple[int, ...], planes: int, layers: Sequence[str], scrolls: bool = False
    ) -> None:
        wanted = [_read_layer(text) for text in layers]
        leading = cast(list[Conv], list(takewhile(lambda each: isinstance(each, Conv), wanted)))
        padded = _padded(shape[1], leading), _padded(shape[2], leading)
        in_cells = bool(leading) and leading[0].channels % BAND == 0
        in_cells = in_cells and math.prod(shape[1:]) >= COMPARED
        super().__init__(Motion(shape, planes, padded, scrolls, compiles=in_cells))
        maps = torch.zeros(1, shape[0], *padded)
        for layer in wanted:
            if isinstance(layer, Conv):
                layer = self._convolution(maps.shape[1], layer, padded)
            if chain.is_compiled(layer) != in_cells:
                self.append(ToMaps() if in_cells else ToCells())
            self.append(layer)
            with torch.no_grad(), evaluating(layer):
                in_cells, maps = chain.is_compiled(layer), layer(maps)
        if in_cells:
            self.append(ToMaps())
        if maps.ndim == 4:
            self.append(Flatten())
        self.ends_in_relu = bool(wanted) and isinstance(wanted[-1], Conv)

    def _convolution(self, inputs: int, wanted: Conv, padded: tuple[int, int]) -> nn.Module:
        is_first = len(self) == 1
        if is_first and self.motion.compiles:
            return FirstConvolution(inputs, *wanted, padded)
        fits = inputs % BAND == 0 and wanted.channels % BAND == 0
        return Convolution(inputs, *wanted, compiles=fits and not is_first)

    @property
    def motion(self) -> Motion:
        return cast(Motion, self._modules["0"])

    def calibrate(self, stacks: Tensor, actions: Tensor, next_stacks: Tensor) -> None:
        shape = (-1, *self.motion.shape)
        self.motion.calibrate(stacks.reshape(shape), actions, next_stacks.reshape(shape))

    def forward(self, stacks: Tensor, shift: int = 0, then: Sequence[chain.Module] = ()) -> Tensor:
        """A frame's planes may lie one below the other. `then` follows in the same pass."""
        motion = self.motion
        stacks = stacks.reshape(stacks.shape[0], *motion.shape)
        return chain.run([*self, *then], stacks, motion.draw_shifts(stacks.shape[0], shift))
