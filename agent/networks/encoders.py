"""One encoder for each part of an observation, side by side as one trunk."""

import math

import torch
from torch import Tensor, nn

from agent import config
from agent.envs.layout import Layout, Part
from agent.networks.layers import Standardize, calibrate
from agent.networks.trunks import Shape, make_trunk

_CODE_FEATURES, _BOARD_FILTERS = 16, 16
_BESIDE_SCREENS = 64  # features for the numbers that come with a screen


class _Board(nn.Module):
    """A convolution over the cells. Codes are told apart, and keep their size as well."""

    codes: Tensor

    def __init__(self, part: Part, stack: int) -> None:
        super().__init__()
        self._part = part
        planes = stack * part.planes
        low, high = part.range or (0, -1)
        self.register_buffer("codes", torch.arange(low, high + 1), persistent=False)
        self.standardize = Standardize(part.planes, part.clips)
        self.embed = (
            nn.Linear(planes * (len(self.codes) + 1), _CODE_FEATURES) if part.range else None
        )
        down, across = part.strides
        inputs, kernel = _CODE_FEATURES if part.range else planes, (2 * down + 1, 2 * across + 1)
        self.convolve = nn.Conv2d(
            inputs, _BOARD_FILTERS, kernel, (down, across), (down - 1, across - 1)
        )

    def cells(self, values: Tensor) -> Tensor:
        """(batch, stack, size) -> (batch, height, width, stack, plane)."""
        before = math.prod(self._part.shape[: self._part.axis])
        grid = values.unflatten(2, (before, *self._part.sides, -1))
        return grid.permute(0, 3, 4, 1, 2, 5).flatten(4)

    def forward(self, values: Tensor) -> Tensor:
        cells = self.cells(values)
        maps = self.standardize(cells).flatten(3)
        if self.embed is not None:
            one_hot = (cells[..., None] == self.codes).flatten(3).float()
            maps = self.embed(torch.cat([maps, one_hot], 3)).relu()
        return self.convolve(maps.permute(0, 3, 1, 2)).relu().permute(0, 2, 3, 1).flatten(1)


class Encoders(nn.Module):
    """Screens go through the chosen trunk, boards through a convolution, the rest through a layer.

    With no screen, the chosen trunk takes that layer's place. All but `board` take boards too.
    """

    def __init__(self, layout: Layout, stack: int, size: Shape, settings: config.Network) -> None:
        super().__init__()
        self._layout = layout
        self._size = size
        self.screens = nn.ModuleList(
            make_trunk(settings, (stack * part.planes, *size), part.planes)
            for part in layout.screens
        )
        self._parts = [part for part in layout.parts if part.kind != "screen"]
        convolves = bool(layout.screens) or settings.trunk == "board"
        self.readers = nn.ModuleList()
        flat = 0
        for part in self._parts:
            if part.kind == "board" and convolves:
                self.readers.append(_Board(part, stack))
                continue
            flat += part.size
            raw = part.kind == "one_hot" or not (settings.normalize or layout.screens)
            self.readers.append(nn.Identity() if raw else Standardize(part.size, part.clips))
        beside = config.Network(trunk="mlp", hidden=_BESIDE_SCREENS)
        rest = beside if layout.screens else settings
        self.rest = make_trunk(rest, (stack, flat)) if flat else None

    def split_screens(self, stacks: Tensor) -> list[Tensor]:
        """Each screen's stacks, shaped (batch, stack * planes, height, width)."""
        rows = [part.planes * self._size[0] for part in self._layout.screens]
        pictures = stacks[:, :, : sum(rows)].split(rows, 2) if rows else ()
        return [each.reshape(len(stacks), -1, *self._size) for each in pictures]

    def vector(self, stacks: Tensor) -> Tensor:
        """All but the screens, shaped (batch, stack, size)."""
        if not self._layout.screens:
            return stacks
        tail = stacks[:, :, self._layout.planes * self._size[0] :].flatten(2)
        if not self._layout.size:
            return tail
        own_bytes = tail[..., : 4 * self._layout.size].clone(memory_format=torch.contiguous_format)
        return own_bytes.flatten().view(torch.float32).view(*stacks.shape[:2], -1)

    def _pieces(self, vector: Tensor) -> list[tuple[nn.Module, Tensor]]:
        sizes = [*(part.size for part in self._parts), self._layout.mask]
        return list(zip(self.readers, vector.split(sizes, 2), strict=False))

    def observe(self, stacks: Tensor) -> None:
        """Bring the running statistics up to date."""
        for reader, values in self._pieces(self.vector(stacks)[:, -1:]):
            if isinstance(reader, _Board):
                reader.standardize.observe(reader.cells(values))
            elif isinstance(reader, Standardize):
                reader.observe(values)

    def calibrate(self, stacks: Tensor, actions: Tensor, next_stacks: Tensor) -> None:
        self.observe(stacks)
        now, later = self.split_screens(stacks), self.split_screens(next_stacks)
        for trunk, before, after in zip(self.screens, now, later, strict=True):
            calibrate(trunk, before, actions, after)
        if self.rest is not None and not self.screens:
            before, after = (_joined(self._read(each)[1], 2) for each in (stacks, next_stacks))
            calibrate(self.rest, before, actions, after)

    def _read(self, stacks: Tensor) -> tuple[list[Tensor], list[Tensor]]:
        """The boards' features, and the parts of the input of `rest`."""
        boards: list[Tensor] = []
        flat: list[Tensor] = []
        for reader, values in self._pieces(self.vector(stacks)):
            (boards if isinstance(reader, _Board) else flat).append(reader(values))
        return boards, flat

    def forward(self, stacks: Tensor, shift: int = 0) -> Tensor:
        pairs = zip(self.screens, self.split_screens(stacks), strict=True)
        features = [trunk(each, shift) if shift else trunk(each) for trunk, each in pairs]
        boards, flat = self._read(stacks)
        features += boards
        if self.rest:
            features.append(self.rest(_joined(flat, 2)))
        return _joined(features, 1)


def _joined(parts: list[Tensor], axis: int) -> Tensor:
    return parts[0] if len(parts) == 1 else torch.cat(parts, axis)


def make_encoder(layout: Layout, stack: int, size: Shape, settings: config.Network) -> nn.Module:
    """The bare trunk where a frame is just what it reads, and otherwise `Encoders`."""
    if (layout.planes == 1 and not layout.size) or (layout.view and settings.trunk == "motion"):
        scrolls = bool(
            layout.view and layout.view.locator and layout.view.locator.follows_both_ways
        )
        return make_trunk(settings, (stack * layout.planes, *size), layout.planes, scrolls)
    if not (layout.screens or layout.mask or settings.normalize or settings.trunk == "board"):
        return make_trunk(settings, (stack, layout.size))
    return Encoders(layout, stack, size, settings)
