"""The `motion` trunk, and what it measures in the warm-up's frames."""

import numpy as np
import torch
from torch import Tensor, nn
from torch.nn import functional

from agent.networks.motion import sparse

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


class Motion(nn.Module):
    """Two small convolutions over what differs from the background, and over what moved.

    The newest frame enters less the background, and each older frame less the newest.
    """

    background: Tensor
    scale: Tensor
    steered: Tensor
    calibrated: Tensor

    shifts = True

    def __init__(self, shape: tuple[int, ...], planes: int = 1) -> None:
        super().__init__()
        self.planes = planes
        first = nn.Conv2d(shape[0], sparse.CHANNELS, sparse.KERNEL, sparse.STRIDE)
        self.weight = nn.Parameter(first.weight.detach().permute(2, 3, 1, 0).contiguous())
        self.bias = nn.Parameter(torch.as_tensor(first.bias).detach())
        self.second = nn.Linear(sparse.NEXT_KERNEL**2 * sparse.CHANNELS, sparse.CHANNELS)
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
        before, after = (np.abs(each.astype(np.float32) - background) for each in (frames, later))
        peak = float(before.max(axis=(1, 2)).mean())
        self.background.copy_(torch.from_numpy(background))
        self.scale.fill_(3 / max(peak, 16))  # the floor guards against a warm-up that is still
        self.steered.copy_(torch.from_numpy(steered_axes(before, actions.cpu().numpy(), after)))
        self.calibrated.fill_(True)

    def forward(self, stacks: Tensor, shift: int = 0) -> Tensor:
        """If the actions steer sideways, each stack first moves that way by up to `shift` pixels.

        Vertical shifts slow learning, even where the actions steer that way.
        """
        shifts = torch.zeros(len(stacks), dtype=torch.int64, device=stacks.device)
        if shift:
            shifts = shifts.random_(-shift, shift + 1) * self.steered[1]
        if not (stacks.is_cpu and stacks.dtype == torch.uint8):
            return self._dense(stacks, self.weight * self.scale, shifts, shift)
        background = self.background.numpy().reshape(self.planes, -1, self.background.shape[1])
        layers = (self.weight, self.bias, self.second.weight, self.second.bias)
        pixels = (stacks.numpy(), shifts.numpy(), background, self.scale.numpy()[()])
        return sparse.Convolutions.apply(pixels, *layers)  # type: ignore[no-untyped-call]

    def _dense(self, stacks: Tensor, weight: Tensor, shifts: Tensor, margin: int) -> Tensor:
        older, newest = stacks[:, : -self.planes].float(), stacks[:, -self.planes :].float()
        background = self.background.unflatten(0, (self.planes, -1))
        repeated = newest.repeat(1, older.shape[1] // self.planes, 1, 1)
        maps = torch.cat([older - repeated, newest - background], dim=1)
        below, right = map(sparse.padding, stacks.shape[2:])
        maps = functional.pad(maps, (margin, margin + right, 0, below))
        if margin:
            columns = torch.arange(margin, maps.shape[3] - margin, device=maps.device)
            maps = maps.take_along_dim(columns - shifts[:, None, None, None], dim=3)
        maps = functional.conv2d(maps, weight.permute(3, 2, 0, 1), self.bias, sparse.STRIDE).relu()
        second = self.second.weight.unflatten(1, (sparse.NEXT_KERNEL, sparse.NEXT_KERNEL, -1))
        second = second.permute(0, 3, 1, 2)
        maps = functional.conv2d(maps, second, self.second.bias, sparse.NEXT_STRIDE).relu()
        return maps.permute(0, 2, 3, 1).flatten(1)
