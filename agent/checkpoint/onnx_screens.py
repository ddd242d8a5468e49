"""From an environment's screens to frames, in operations that ONNX has."""

import math

import cv2
import numpy as np
import torch
from torch import Tensor, nn
from torch.nn import functional

from agent import config
from agent.envs.layout import LUMA, Part
from agent.envs.view.data import BAND, BOX, KEYS, LOOK_BACK, View


def _resizing(sides: list[int], size: tuple[int, int]) -> tuple[Tensor, Tensor]:
    """OpenCV's resize as two matrices. How it treats one axis depends on the other's size."""

    def along(axis: int) -> Tensor:
        lines = np.expand_dims(np.eye(sides[axis], dtype=np.float32), 2 - axis)
        images = (np.ascontiguousarray(np.broadcast_to(line, sides)) for line in lines)
        resized = (cv2.resize(each, size[::-1], interpolation=cv2.INTER_AREA) for each in images)
        return torch.from_numpy(np.stack([each.take(0, 1 - axis) for each in resized]))

    return along(0).T, along(1)


class Resized(nn.Module):
    """`Part.as_planes`, for (batch, stack, *shape)."""

    look_back = 0

    def __init__(self, part: Part, game: config.Game) -> None:
        super().__init__()
        self.part, self.luma = part, torch.from_numpy(LUMA).float()
        self.rows, self.columns = _resizing(part.sides, (game.height, game.width))

    def forward(self, screens: Tensor) -> Tensor:
        part, stack = self.part, int(screens.shape[1])
        before, after = math.prod(part.shape[: part.axis]), math.prod(part.shape[part.axis + 2 :])
        shown = screens.float().reshape(-1, stack, before, *part.sides, after)
        cells = shown.permute(0, 1, 3, 4, 2, 5).flatten(4)
        cells = cells.permute(0, 1, 4, 2, 3)  # ONNX Runtime is slow on a short last axis
        if part.grey and cells.shape[2] > 1:
            cells = (cells[:, :, :3] * self.luma[:, None, None]).sum(2, keepdim=True)
        low, high = part.range
        planes = ((cells - low) * (255 / (high - low))).round().clamp(0, 255)
        return (self.rows @ planes @ self.columns).round().flatten(1, 2)


def _divided(total: Tensor, count: Tensor | int) -> Tensor:
    return torch.div(total, count, rounding_mode="trunc")


class Viewed(nn.Module):
    """`Lens`, for (batch, look_back + stack, height, width, 3)."""

    def __init__(self, view: View) -> None:
        super().__init__()
        self.view, self.look_back = view, LOOK_BACK if view.locator else 0
        self.keys = torch.from_numpy(view.keys).long()
        *levels, weight = torch.from_numpy(view.codes).float().T
        self.sums = torch.stack([*(weight * each for each in levels), weight - 1], 1)
        self.pixels = [torch.arange(side) for side in view.screen]

    def forward(self, screens: Tensor) -> Tensor:
        view, count = self.view, int(screens.shape[1])
        coarse = (_divided(screens.long(), 8) * torch.tensor([1024, 32, 1])).sum(-1)
        keys = self.keys[coarse]
        shows = (keys != int(view.keys[0])).long().sum((2, 3)) > 0
        places = torch.zeros_like(keys[:, self.look_back :, 0, :2])
        if locator := view.locator:
            found, peak = self._locate(keys)
            seen, places = (peak > locator.least) & shows, places + torch.tensor(locator.usual)
            for start in range(self.look_back + 1):  # the latest sighting is taken last
                steps = slice(start, start + count - self.look_back)
                places = torch.where(seen[:, steps, None], found[:, steps], places)
            places = places * torch.tensor(locator.follows).long()
        down, across = (self._cells(axis, places[..., axis]) for axis in range(2))
        codes = keys + KEYS * (keys == torch.from_numpy(view.scenery).long())
        pixels = self.sums[codes[:, self.look_back :]].permute(0, 1, 4, 2, 3)
        sums = (down @ pixels @ across.transpose(3, 4)).round().long()
        areas = torch.from_numpy(np.outer(np.diff(view.rows), np.diff(view.columns)))
        frames = _divided(sums[:, :, :3], (sums[:, :, 3:] + areas).clamp(min=1))
        return (frames * shows[:, self.look_back :, None, None, None]).float().flatten(1, 2)

    def _cells(self, axis: int, place: Tensor) -> Tensor:
        """(batch, step, 1, cell, pixel): 1 where the pixel lies in the cell."""
        borders = torch.tensor((self.view.rows, self.view.columns)[axis])[:, None]
        pixels = self.pixels[axis] - place[:, :, None, None, None]
        return ((pixels >= borders[:-1]) & (pixels < borders[1:])).float()

    def _locate(self, keys: Tensor) -> tuple[Tensor, Tensor]:
        view, (tall, wide) = self.view, BOX
        table, background = (
            torch.from_numpy(view.evidence).long(),
            torch.from_numpy(view.background),
        )
        bands = torch.from_numpy(np.arange(view.screen[0])[:, None] // BAND * KEYS)
        evidence = table.flatten()[keys + bands] * (keys != background.long())
        sums = functional.pad(evidence, (1, 0, 1, 0)).cumsum(2).cumsum(3)[:, :, ::2, ::2]
        strips = sums[:, :, tall:] - sums[:, :, :-tall]
        peak, best = (strips[..., wide:] - strips[..., :-wide]).flatten(2).max(2)
        columns = view.screen[1] // 2 + 1 - wide
        top = _divided(best, columns)
        down, across = (
            (pixels >= 2 * start[..., None]) & (pixels < 2 * (start[..., None] + side))
            for pixels, start, side in zip(
                self.pixels, (top, best - top * columns), BOX, strict=True
            )
        )
        inside = evidence * (down[..., None] & across[..., None, :])
        moments = [(inside.sum(3) * self.pixels[0]).sum(2), (inside.sum(2) * self.pixels[1]).sum(2)]
        return _divided(torch.stack(moments, 2), peak.clamp(min=1)[..., None]), peak
