"""The one learner. A recipe chooses its parts."""

import copy
import math
from typing import NamedTuple

import numpy as np
import torch
from torch import Tensor

from agent import config
from agent.errors import RunError
from agent.learning import devices, losses
from agent.learning.motion import Motion
from agent.learning.network import QNetwork
from agent.learning.objective import Objective, Transitions
from agent.learning.optimizers import Optimizer
from agent.memory import Batch, Replay
from agent.state import State

_CALIBRATION_FRAMES = 4096
_CALIBRATION_PIXELS = 8 << 20
_DIVERGED = "Learning diverged: {} NaN or infinite. Try a lower lr, or optimizer.clip=10."


class Outcome(NamedTuple):
    errors: np.ndarray
    loss: float
    mean_q: float


def spread_over(memory: Replay, most: int) -> Batch:
    """Evenly spaced transitions: no random draw, and no repeats to pass for evidence."""
    ids = memory.ids()
    return memory.get(ids[:: math.ceil(len(ids) / most)])


class Learner:
    def __init__(self, network: QNetwork, settings: config.Train, device: torch.device) -> None:
        self._settings, self._device = settings, device
        self.online = network.to(device)
        self._target = copy.deepcopy(self.online).requires_grad_(False)
        self._copies = {"target": self._target}
        # The network that is evaluated and shipped: a moving average, if the recipe keeps one.
        self.best_guess = self.online
        if settings.average:
            self.best_guess = copy.deepcopy(self._target)
            self._copies["average"] = self.best_guess
        self._objective = Objective(
            settings.loss, device, settings.cuda.bf16 and device.type == "cuda"
        )
        trained: dict[str, Tensor] = {
            name: weight for name, weight in self.online.named_parameters() if weight.requires_grad
        }
        self._optimizer = Optimizer(trained, settings.optimizer, settings.lr)
        self._state = dict(self._optimizer.state)
        for role, each in {"online": self.online, **self._copies}.items():
            self._state |= each.state_dict(prefix=f"{role}.")
        self._averaged: tuple[list[Tensor], list[Tensor]] = (
            list(self.best_guess.parameters()),
            list(self.online.parameters()),
        )
        self._cuda = None
        if device.type == "cuda":
            changed = list(self._state.values())
            self._cuda = devices.CudaUpdate(self._descend, changed, settings.cuda.graph)
        self.batch: Batch | None = None  # to sample into
        self.updates = 0

    def calibrate(self, memory: Replay) -> None:
        """Show the warm-up's frames to a trunk that wants their statistics."""
        trunk = self.online.trunk
        if isinstance(trunk, Motion) and not trunk.calibrated:
            count = min(_CALIBRATION_FRAMES, _CALIBRATION_PIXELS // memory.blank.size)
            batch = spread_over(memory, count)
            trunk.calibrate(batch.obs[:, -1], batch.action, batch.next_obs[:, -1])
            for network in self._copies.values():
                network.load_state_dict(self.online.state_dict())

    def update(self, batch: Batch) -> Outcome:
        if self._cuda:
            result, self.batch = self._cuda(batch), self._cuda.batch
        else:
            result, self.batch = self._descend(devices.as_transitions(batch, self._device)), batch
        self.updates += 1
        if self.updates % self._settings.target_every == 0:
            self._target.load_state_dict(self.online.state_dict())
        if self._settings.average:
            self._average()
        numbers = result.cpu().numpy()  # the one read from the device, after the update
        if not np.isfinite(numbers).all():
            raise RunError(_DIVERGED.format("the loss is"))
        return Outcome(numbers[2:], float(numbers[0]), float(numbers[1]))

    def _descend(self, batch: Transitions) -> Tensor:
        verdict = self._objective(self.online, self._target, batch)
        loss = losses.weighted_mean(verdict.loss, batch.weight)
        self._optimizer.descend(loss)
        return torch.cat([loss.detach()[None], verdict.q.mean()[None], verdict.error])

    @torch.no_grad()
    def _average(self) -> None:
        # A plain mean at first, so that the random start is forgotten at once.
        torch._foreach_lerp_(*self._averaged, max(self._settings.average, 1 / self.updates))
        for mine, theirs in zip(self.best_guess.buffers(), self.online.buffers(), strict=True):
            mine.copy_(theirs)

    @torch.no_grad()
    def assess(self, batch: Batch) -> tuple[float, float]:
        """The mean loss and Q-value of a batch, with no noise, no learning and no random draw."""
        networks = (self.online.eval(), self._target.eval())
        verdict = self._objective(*networks, devices.as_transitions(batch, self._device))
        for network in networks:
            network.train()
        return float(verdict.loss.mean()), float(verdict.q.mean())

    def get_state(self) -> State:
        if not all(tensor.isfinite().all() for tensor in self._state.values()):
            raise RunError(_DIVERGED.format("a weight is"))
        return {
            "updates": self.updates,
            "tensors": {name: tensor.cpu().numpy() for name, tensor in self._state.items()},
            "random": devices.get_random_state(self._device),
        }

    def set_state(self, state: State) -> None:
        self.updates = state["updates"]
        for name, tensor in self._state.items():
            tensor.copy_(torch.from_numpy(state["tensors"][name]))
        devices.set_random_state(self._device, state["random"])
