"""The one learner. A recipe chooses its parts, and a user may subclass it."""

import copy
import logging
import math
from collections.abc import Callable, Mapping
from typing import Any, NamedTuple

import numpy as np
import torch
from torch import Tensor

from agent import config
from agent.core import persistence, plugins, randomness
from agent.core.errors import DivergedError
from agent.core.state import State
from agent.learning import devices, lessons, losses, optimizers, policy
from agent.learning.objectives import BUILT_IN, LossOutput, Transitions
from agent.learning.rewards import RewardScale
from agent.memory import Batch, Replay
from agent.networks import encoders, layers
from agent.networks.q_network import QNetwork

log = logging.getLogger(__name__)
_OBSERVE_EVERY = 16  # updates between two looks at the inputs' statistics
_DIVERGED = "Learning diverged: {} NaN or infinite. Try a lower lr, or optimizer.clip=10."


# The attributes that are not saved, since they are made anew from the settings or the others.
_DERIVED = {"settings", "device", "lr", "lr_schedule", "lesson", "_cuda", "_trained", "_averaged"}


class UpdateResult(NamedTuple):
    priorities: np.ndarray
    metrics: dict[str, float]


class Learner:
    """Every attribute that a subclass adds is saved and resumed: see docs/extending.md."""

    def __init__(self, network: QNetwork, settings: config.Train, device: torch.device) -> None:
        self.settings, self.device = settings, device
        devices.place(network, device)
        network.bf16 = settings.cuda.bf16 and device.type == "cuda"
        self.online = network
        self.target = copy.deepcopy(network).requires_grad_(False)
        # The network that is evaluated and shipped: a moving average, if the recipe keeps one.
        self.ema = copy.deepcopy(self.target) if settings.ema else network
        self.lr = settings.lr
        self.lr_schedule: Callable[[float], float] = float  # from `lr` to the rate that holds now
        self.reset_optimizer()
        self.rewards = RewardScale(settings.takes_roots)
        self.updates = 0
        self.lesson = (lessons.Recurrent if network.carry_size else lessons.Lesson)(settings)
        self._cuda = self._cuda_update() if device.type == "cuda" else None

    def reset_optimizer(self) -> None:
        """Start the optimiser afresh, on the weights that the online network has now."""
        self._trained: list[Tensor] = [w for w in self.online.parameters() if w.requires_grad]
        self.optimizer = optimizers.make_optimizer(self._trained, self.settings.optimizer, self.lr)
        self._averaged: list[list[Any]] = [
            [*parts(network)]
            for parts in (QNetwork.parameters, QNetwork.buffers)
            for network in (self.ema, self.online)
        ]

    @property
    def actor(self) -> QNetwork:
        """The network that plays the training games."""
        return self.ema if self.settings.actor == "ema" else self.online

    def q_values(self, stacks: np.ndarray) -> np.ndarray:
        return policy.q_values(self.actor, stacks)

    def loss(self, batch: Transitions) -> LossOutput:
        """Override it to change the batch, or to add to the loss or the metrics."""
        return self.lesson.loss(self.online, self.target, batch)

    def step(self, batch: Transitions) -> LossOutput:
        """One gradient step."""
        output = self.loss(batch._replace(reward=batch.reward / self.online.reward_scale))
        loss = losses.weighted_mean(output.loss, batch.weight)
        for parameter in self._trained:
            parameter.grad = None
        loss.backward()
        if clip := self.settings.optimizer.clip:
            torch.nn.utils.clip_grad_norm_(self._trained, clip)
        self.optimizer.step()
        return output._replace(metrics={"loss": loss, **output.metrics})

    def after_update(self) -> Mapping[str, float] | None:
        """Called once the target and the average have followed. It may return metrics."""
        return None

    def learn(self, memory: Replay, beta: float) -> dict[str, float]:
        """Draw a batch, update on it, and give the memory its new priorities. Returns metrics."""
        self.lesson.reward_unit = float(self.online.reward_scale)
        priorities, metrics = self.update(self.lesson.draw(memory, beta, self.updates))
        self.lesson.give_back(memory, priorities)
        if self._cuda:
            self.lesson.room = self._cuda.batch
        return metrics

    def update(self, batch: Batch) -> UpdateResult:
        for group in self.optimizer.param_groups:
            group["lr"] = self.lr_schedule(self.lr)
            if decay := self.settings.optimizer.weight_decay:  # a resume may have changed it
                group["weight_decay"] = decay
        if self.updates % _OBSERVE_EVERY == 0:
            self._observe(batch)
        output = (
            self._cuda(batch)
            if self._cuda
            else self.step(devices.as_transitions(batch, self.device))
        )
        self.updates += 1
        if self.settings.ema:
            self._average()
        if self.updates % self.settings.target_every == 0:
            self.target.load_state_dict(self.online.state_dict())
        priorities = output.priority.numpy(force=True)
        metrics = {name: _mean(value) for name, value in output.metrics.items()}
        if not (np.isfinite(priorities).all() and math.isfinite(metrics.get("loss", 0))):
            raise DivergedError(_DIVERGED.format("the loss is"))
        return UpdateResult(priorities, metrics | dict(self.after_update() or {}))

    def _cuda_update(self) -> devices.CudaUpdate:
        def changed() -> list[Tensor]:
            moments = [each for part in self.optimizer.state_dict().values() for each in part]
            return [
                *self.online.state_dict().values(),
                *self.target.state_dict().values(),
                *moments,
            ]

        # A graph would freeze a scheduled learning rate, and whatever a user's Python decides.
        settings = self.settings
        ours = type(self) is Learner and settings.loss.kind in BUILT_IN
        ours &= isinstance(self.optimizer, optimizers.Moments)
        steady = not (
            settings.schedule.lr.changes or settings.demonstrations or settings.network.recurrent
        )
        graph = settings.cuda.graph and ours and steady
        return devices.CudaUpdate(self.step, changed if graph else None)

    @torch.no_grad()
    def calibrate(self, warmup: Batch) -> None:
        """Show the warm-up's transitions to a trunk that wants their statistics."""
        batch = devices.as_transitions(warmup, self.device)
        layers.calibrate(self.online.trunk, batch.obs, batch.action, batch.next_obs)
        for network in {self.target, self.ema} - {self.online}:
            network.load_state_dict(self.online.state_dict())

    @torch.no_grad()
    def _observe(self, batch: Batch) -> None:
        if isinstance(self.online.trunk, encoders.Encoders):
            self.online.trunk.observe(torch.from_numpy(batch.obs).to(self.device))
        if self.settings.scales_rewards:
            before = float(self.online.reward_scale)
            if (scale := self.rewards.suggest(before, untrained=not self.updates)) != before:
                what = "Rewards' square roots" if self.settings.takes_roots else "Rewards"
                log.info("%s are learned in units of %g from here on.", what, scale)
                for network in {self.online, self.target, self.ema}:
                    network.reward_scale.fill_(scale)

    @torch.no_grad()
    def _average(self) -> None:
        # It is a plain mean at first, so that the random start is forgotten at once.
        mine, theirs, my_buffers, their_buffers = self._averaged
        torch._foreach_lerp_(mine, theirs, max(self.settings.ema, 1 / self.updates))
        for buffer, latest in zip(my_buffers, their_buffers, strict=True):
            buffer.copy_(latest)

    @torch.no_grad()
    def assess(self, held_out: Batch) -> tuple[float, float]:
        """The mean loss and Q-value of a batch, with no noise, no learning and no random draw."""
        batch = devices.as_transitions(held_out, self.device)
        batch = batch._replace(reward=batch.reward / self.online.reward_scale)
        with devices.keeping_random_state(), layers.evaluating(self.online, self.target):
            output = self.online.objective(self.online, self.target, batch)
        return float(output.loss.mean()), float(output.metrics.get("mean_q", np.nan))

    def get_state(self) -> State:
        saved = {}
        for name, value in vars(self).items():
            if name in _DERIVED or (name == "ema" and value is self.online):
                continue
            try:
                saved[name] = persistence.capture(value, name)
            except TypeError as error:
                if not callable(value):
                    log.warning("Warning: the learner's %s, which is not saved.", error)
        if not all(weight.isfinite().all() for weight in self.online.state_dict().values()):
            raise DivergedError(_DIVERGED.format("a weight is"))
        return {
            "attributes": saved,
            "lr": [self.settings.lr, float(self.lr)],
            "random": devices.get_random_state(self.device),
            "global_random": persistence.capture(randomness.get_global(), "random"),
        }

    def set_state(self, state: State) -> None:
        for name, saved in state["attributes"].items():
            setattr(self, name, persistence.restore(getattr(self, name, None), saved, self.device))
        configured, reached = state["lr"]
        if configured == self.settings.lr and self.settings.learner:  # which may have changed it
            self.lr = reached
        devices.set_random_state(self.device, state["random"])
        if state["global_random"]:
            randomness.set_global(persistence.restore(None, state["global_random"]))


def _mean(metric: Tensor | float) -> float:
    if not isinstance(metric, Tensor):
        return float(metric)
    return float(metric.detach().float().mean()) if metric.ndim else metric.item()


def make_learner(network: QNetwork, settings: config.Train, device: torch.device) -> Learner:
    if not settings.learner:
        return Learner(network, settings, device)
    kind = plugins.find("learner", settings.learner)
    with plugins.making("learner", settings.learner):
        if not (isinstance(kind, type) and issubclass(kind, Learner)):
            raise TypeError("it is no subclass of agent.parts.Learner")
        return kind(network, settings, device, **plugins.keywords(settings.learner_kwargs))
