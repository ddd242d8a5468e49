"""Trunks turn a batch of stacks into feature vectors."""

import math
from collections.abc import Callable
from typing import Any

import numpy as np
import torch
from torch import Tensor, nn
from torch.nn.utils.parametrizations import spectral_norm

from agent import config
from agent.core import plugins
from agent.core.jit import compiled
from agent.networks.layers import Own, calibrate
from agent.networks.motion import MotionTrunk

Shape = tuple[int, ...]


_UNIT_RANGE = (torch.arange(256, dtype=torch.uint8) / 255).numpy()


@compiled
def _interleave(stacks: np.ndarray, table: np.ndarray, out: np.ndarray) -> None:
    for sample in range(stacks.shape[0]):
        for frame in range(stacks.shape[1]):
            for pixel in range(stacks.shape[2]):
                out[sample, pixel, frame] = table[stacks[sample, frame, pixel]]


class Floats(nn.Module):
    """Pixels, which reach the device as bytes, to the range 0 to 1. Vectors stay as they are."""

    def forward(self, stacks: Tensor) -> Tensor:
        if stacks.ndim < 4:
            return stacks
        if stacks.is_cpu and stacks.dtype == torch.uint8:  # one pass, where torch takes three
            out = torch.empty(stacks.permute(0, 2, 3, 1).shape)
            _interleave(stacks.flatten(2).numpy(), _UNIT_RANGE, out.flatten(1, 2).numpy())
            return out.permute(0, 3, 1, 2)
        if stacks.is_mps:
            return stacks / 255
        return stacks.contiguous(memory_format=torch.channels_last) / 255


def _channels_last(*modules: nn.Module) -> nn.Module:
    trunk = nn.Sequential(*modules, nn.Flatten())
    return trunk.to(memory_format=torch.channels_last)  # type: ignore[call-overload]


def _convolutions(channels: int, *layers: tuple[int, int, int]) -> nn.Module:
    modules: list[nn.Module] = [Floats()]
    for width, kernel, stride in layers:
        modules += [nn.Conv2d(channels, width, kernel, stride), nn.ReLU(inplace=True)]
        channels = width
    return _channels_last(*modules)


class _Residual(nn.Module):
    def __init__(self, width: int) -> None:
        super().__init__()
        self.first = spectral_norm(nn.Conv2d(width, width, 3, padding=1))
        self.second = spectral_norm(nn.Conv2d(width, width, 3, padding=1))

    def forward(self, maps: Tensor) -> Tensor:
        return maps.add(self.second(self.first(maps.relu()).relu()))


def _impala(shape: Shape) -> nn.Module:
    """IMPALA's residual trunk at twice the width, as in Beyond The Rainbow."""
    modules: list[nn.Module] = [Floats()]
    channels = shape[0]
    for width in (32, 64, 64):
        modules += [nn.Conv2d(channels, width, 3, padding=1), nn.MaxPool2d(3, 2, padding=1)]
        modules += [_Residual(width), _Residual(width)]
        channels = width
    # From 11x11 the plain pool has the adaptive one's windows, and is deterministic on CUDA.
    eleven = all(math.ceil(side / 8) == 11 for side in shape[1:])
    pool = nn.MaxPool2d(3, 2, padding=1) if eleven else nn.AdaptiveMaxPool2d(6)
    return _channels_last(*modules, nn.ReLU(), pool)


class _Contiguous(nn.Module):
    """The usual layout, which users' networks count on when they call `view`."""

    def forward(self, stacks: Tensor) -> Tensor:
        return stacks.contiguous()


class _OwnTrunk(Own):
    def calibrate(self, stacks: Tensor, actions: Tensor, next_stacks: Tensor) -> None:
        floats, contiguous, trunk, _ = self
        if any(hasattr(each, "calibrate") for each in trunk.modules()):
            calibrate(trunk, contiguous(floats(stacks)), actions, contiguous(floats(next_stacks)))


def _own(name: str, shape: Shape, keywords: dict[str, Any]) -> nn.Module:
    with plugins.making("network.trunk", name):
        trunk = plugins.find("network.trunk", name)(shape, **plugins.keywords(keywords))
        return _OwnTrunk(Floats(), _Contiguous(), trunk, nn.Flatten())


_CONVOLUTIONAL: dict[str, Callable[[Shape], nn.Module]] = {
    "nature": lambda shape: _convolutions(shape[0], (32, 8, 4), (64, 4, 2), (64, 3, 1)),
    "data_efficient": lambda shape: _convolutions(shape[0], (32, 5, 5), (64, 5, 5)),
    "impala": _impala,
}


def make_trunk(
    settings: config.Network, shape: Shape, planes: int = 1, scrolls: bool = False
) -> nn.Module:
    """`shape` is (stack * planes, height, width) for a screen, and else (stack, size)."""
    name = settings.trunk
    if name == "motion":
        with plugins.making("network.trunk", name):
            return MotionTrunk(shape, planes, settings.trunk_layers, scrolls)
    if name in _CONVOLUTIONAL:
        return _CONVOLUTIONAL[name](shape)
    if name in ("mlp", "board"):
        return nn.Sequential(nn.Flatten(), nn.Linear(math.prod(shape), settings.hidden), nn.ReLU())
    return _own(name, shape, settings.kwargs)
