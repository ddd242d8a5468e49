"""From an environment's screens to frames, in operations that ONNX has."""

import math

import cv2
import numpy as np
import torch
from torch import Tensor, nn
from torch.nn import functional

from agent import config
from agent.envs.layout import LUMA, Part
from agent.envs.view import levels
from agent.envs.view.data import (
    ALL_KEYS,
    BAND,
    BOX,
    KEYS,
    LOOK_BACK,
    NO_KEY,
    OWN_KEYS,
    SHARED,
    TRUSTED,
    Locator,
    Roles,
    View,
)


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
        self.part = part
        self.luma = torch.from_numpy(LUMA).float()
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


def _areas(keys: Tensor) -> Tensor:
    """From (batch, step, pixel) to the pixels by batch, step and key."""
    zeros = torch.zeros_like(keys[..., :1]) + torch.zeros(ALL_KEYS, dtype=torch.int64)
    return zeros.scatter_add(2, keys, torch.ones_like(keys))


def _discounted(evidence: Tensor, keys: Tensor, areas: Tensor, player: Locator) -> Tensor:
    """As the preprocessor lowers its table, for evidence by batch, step, row and column."""
    usual = SHARED * torch.tensor(player.areas)
    trust = _divided(TRUSTED * usual, torch.maximum(areas[..., player.keys], usual)).clamp(min=1)
    highest = trust.max(2, keepdim=True).values
    place = torch.full([ALL_KEYS], len(player.keys))  # other keys keep their evidence
    place[player.keys] = torch.arange(len(player.keys))
    by_pixel = torch.cat([trust, highest], 2).gather(2, place[keys].flatten(2))
    return _divided(evidence * by_pixel.reshape(keys.shape), highest[..., None])


def _recoloured(keys: Tensor, areas: Tensor, roles: Roles, colours: list[int]) -> Tensor:
    """`levels.recolour`, for (batch, step, pixel)."""
    every = torch.arange(ALL_KEYS)
    most = functional.pad(torch.tensor(roles.most), (0, ALL_KEYS - len(roles.most)))
    shown, is_free = torch.zeros_like(areas) + every, areas > levels.NEWCOMER * most
    is_new_level = torch.zeros_like(areas[..., :1], dtype=torch.bool)
    for role, (key, usual) in enumerate(zip(roles.keys, roles.areas, strict=True)):
        successor = torch.where(is_new_level, roles.shown_as[role], roles.shown_alone[role])
        is_holder = (every == key) & (shown == key)
        is_vacant = levels.VACANT * (areas * is_holder).sum(2, keepdim=True) < usual
        fills = is_vacant & (successor != NO_KEY)
        if key == 0:
            best = areas.argmax(2, keepdim=True)
        else:
            likeness = _divided(levels.ALIKE * areas.clamp(max=usual), areas.clamp(min=usual))
            highest, best = (likeness * is_free).max(2, keepdim=True)
            fills = fills & (highest >= levels.least_likeness(roles.shown_as[role]))
        leaves, takes = fills & is_holder, fills & (every == best)
        shown = torch.where(takes, successor, torch.where(leaves, OWN_KEYS + colours[key], shown))
        is_free = (is_free | leaves) & ~takes
        if role < roles.of_scenery:
            is_new_level = is_new_level | fills
    return shown.gather(2, keys)


class Viewed(nn.Module):
    """`Preprocessor`, for (batch, look_back + stack, height, width, 3)."""

    def __init__(self, view: View) -> None:
        super().__init__()
        self.view = view
        self.look_back = LOOK_BACK if view.locator else 0
        self.keys = torch.from_numpy(view.keys.astype(np.int64))
        *channels, weight = torch.from_numpy(view.codes).float().T
        self.sums = torch.stack([*(weight * each for each in channels), weight - 1], 1)
        self.pixels = [torch.arange(side) for side in view.screen]

    def forward(self, screens: Tensor) -> Tensor:
        view, count = self.view, int(screens.shape[1])
        coarse = (_divided(screens.long(), 8) * torch.tensor([1024, 32, 1])).sum(-1)
        keys = self.keys[coarse]
        shows = (keys != int(view.keys[0])).long().sum((2, 3)) > 0
        areas = _areas(keys.flatten(2))
        if view.roles:
            keys = _recoloured(keys.flatten(2), areas, view.roles, view.colours).reshape(keys.shape)
        places = torch.zeros_like(keys[:, self.look_back :, 0, :2])
        if locator := view.locator:
            found, peak = self._locate(keys, areas, locator)
            seen, places = (peak > locator.least) & shows, places + torch.tensor(locator.usual)
            for start in range(self.look_back + 1):  # the latest sighting is taken last
                steps = slice(start, start + count - self.look_back)
                places = torch.where(seen[:, steps, None], found[:, steps], places)
            places = places * torch.tensor(locator.follows).long()
        down, across = (self._cells(axis, places[..., axis]) for axis in range(2))
        codes = keys + KEYS * (keys == torch.from_numpy(view.scenery).long())
        pixels = self.sums[codes[:, self.look_back :]].permute(0, 1, 4, 2, 3)
        sums = (down @ pixels @ across.transpose(3, 4)).round().long()
        cells = torch.from_numpy(np.outer(np.diff(view.rows), np.diff(view.columns)))
        frames = _divided(sums[:, :, :3], (sums[:, :, 3:] + cells).clamp(min=1))
        return (frames * shows[:, self.look_back :, None, None, None]).float().flatten(1, 2)

    def _cells(self, axis: int, place: Tensor) -> Tensor:
        """(batch, step, 1, cell, pixel): 1 where the pixel lies in the cell."""
        borders = torch.tensor((self.view.rows, self.view.columns)[axis])[:, None]
        pixels = self.pixels[axis] - place[:, :, None, None, None]
        return ((pixels >= borders[:-1]) & (pixels < borders[1:])).float()

    def _locate(self, keys: Tensor, areas: Tensor, player: Locator) -> tuple[Tensor, Tensor]:
        view = self.view
        tall, wide = BOX
        table = torch.from_numpy(view.evidence).long()
        background = torch.from_numpy(view.background)
        bands = torch.from_numpy(np.arange(view.screen[0])[:, None] // BAND * KEYS)
        evidence = table.flatten()[keys.clamp(max=NO_KEY) + bands] * (keys != background.long())
        if len(player.keys) > 1:
            evidence = _discounted(evidence, keys, areas, player)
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
