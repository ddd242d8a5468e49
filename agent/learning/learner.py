"""The one learner. A recipe chooses its parts, and a user may subclass it."""

import copy
import logging
from collections.abc import Mapping
from typing import NamedTuple

import numpy as np
import torch
from torch import Tensor

from agent import config
from agent.core import plugins
from agent.core.errors import DivergedError
from agent.core.state import State
from agent.learning import devices, losses, optimizers, persistence, policy
from agent.learning.fused import update as fused
from agent.learning.objectives import BUILT_IN, LossOutput, Transitions
from agent.learning.rewards import RewardScale
from agent.memory import Batch
from agent.networks import encoders
from agent.networks.q_network import QNetwork

log = logging.getLogger(__name__)
_OBSERVE_EVERY = 16  # updates between two looks at the inputs' statistics
_DIVERGED = "Learning diverged: {} NaN or infinite. Try a lower lr, or optimizer.clip=10."


class UpdateResult(NamedTuple):
    priorities: np.ndarray
    metrics: dict[str, float]


class Learner:
    """Every attribute that a subclass adds is saved and resumed: see docs/extending.md."""

    def __init__(self, network: QNetwork, settings: config.Train, device: torch.device) -> None:
        subclasses_own = set(vars(self))
        self.settings, self.device = settings, device
        devices.place(network, device)
        network.bf16 = settings.cuda.bf16 and device.type == "cuda"
        self.online = network
        self.target = copy.deepcopy(network).requires_grad_(False)
        # The network that is evaluated and shipped: a moving average, if the recipe keeps one.
        self.ema = copy.deepcopy(self.target) if settings.ema else network
        self.lr = settings.lr
        self.lr_share = 1.0  # what `lr_decay` has left, apart from `lr`, which a subclass may set
        self.reset_optimizer()
        self.rewards = RewardScale()
        self.updates = 0
        self.batch: Batch | None = None  # to sample into
        self._cuda = self._cuda_update() if device.type == "cuda" else None
        self._fused = None
        if type(self) is Learner and fused.applies(self):
            self._fused = fused.FusedUpdate(self, min(settings.threads or 1, settings.batch_size))
        self._metric_names = fused.METRICS
        saved = {"online", "target", "optimizer", "updates", "rewards", *subclasses_own}
        self._not_saved = {*vars(self), "_not_saved"} - saved - ({"ema"} if settings.ema else set())

    def reset_optimizer(self) -> None:
        """Start the optimiser afresh, on the weights that the online network has now."""
        self._trained: list[Tensor] = [w for w in self.online.parameters() if w.requires_grad]
        self.optimizer = optimizers.make_optimizer(self._trained, self.settings.optimizer, self.lr)

    @property
    def decayed_lr(self) -> float:
        return self.lr * self.lr_share

    @property
    def actor(self) -> QNetwork:
        """The network that plays the training games."""
        return self.ema if self.settings.actor == "ema" else self.online

    def q_values(self, stacks: np.ndarray) -> np.ndarray:
        if self._fused:
            return self._fused.actor.q_values(stacks)
        return policy.q_values(self.actor, stacks)

    def loss(self, batch: Transitions) -> LossOutput:
        """Override it to change the batch, or to add to the loss or the metrics."""
        return self.online.objective(self.online, self.target, batch)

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

    def update(self, batch: Batch) -> UpdateResult:
        """From the memory's batch to its new priorities."""
        for group in self.optimizer.param_groups:
            group["lr"] = self.decayed_lr
            if decay := self.settings.optimizer.weight_decay:  # a resume may have changed it
                group["weight_decay"] = decay
        if self.updates % _OBSERVE_EVERY == 0:
            self._observe(batch)
        # The average is a plain mean at first, so that the random start is forgotten at once.
        ema_rate, count = max(self.settings.ema, 1 / (self.updates + 1)), len(batch.id)
        numbers = (
            self._fused(batch, self.decayed_lr, ema_rate)
            if self._fused
            else self._step_and_average(batch, ema_rate)
        )
        self.batch = self._cuda.batch if self._cuda else batch
        self.updates += 1
        if self.updates % self.settings.target_every == 0:
            self.target.load_state_dict(self.online.state_dict())
        metrics = dict(zip(self._metric_names, numbers[count:].tolist(), strict=True))
        if not np.isfinite(numbers[: count + 1]).all():
            raise DivergedError(_DIVERGED.format("the loss is"))
        return UpdateResult(numbers[:count], metrics | dict(self.after_update() or {}))

    def _step_and_average(self, batch: Batch, ema_rate: float) -> np.ndarray:
        """The plain PyTorch path, which `fused` is tested against."""
        if self._cuda:
            packed = self._cuda(batch)
        else:
            packed = self._packed_step(devices.as_transitions(batch, self.device))
        if self.settings.ema:
            self._average(ema_rate)
        return packed.cpu().numpy()  # the one read from the device

    def _packed_step(self, batch: Transitions) -> Tensor:
        """The priorities and then the metrics, in one tensor."""
        output = self.step(batch)
        self._metric_names = list(output.metrics)
        metrics = (torch.as_tensor(each, device=self.device) for each in output.metrics.values())
        means = [each.detach().float().mean()[None] for each in metrics]
        return torch.cat([output.priority.detach(), *means])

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
        steady = settings.schedule.lr.end is None and settings.lr_decay.share == 1
        graph = settings.cuda.graph and ours and steady
        return devices.CudaUpdate(self._packed_step, changed if graph else None)

    @torch.no_grad()
    def calibrate(self, warmup: Batch) -> None:
        """Show the warm-up's transitions to a trunk that wants their statistics."""
        batch = devices.as_transitions(warmup, self.device)
        encoders.calibrate(self.online.trunk, batch.obs, batch.action, batch.next_obs)
        for network in (self.target, self.ema):
            network.load_state_dict(self.online.state_dict())

    @torch.no_grad()
    def _observe(self, batch: Batch) -> None:
        if isinstance(self.online.trunk, encoders.Encoders):
            self.online.trunk.observe(torch.from_numpy(batch.obs).to(self.device))
        if self.settings.scales_rewards:
            before = float(self.online.reward_scale)
            if (scale := self.rewards.suggest(before)) != before:
                log.info("Rewards are learned in units of %g from here on.", scale)
                for network in (self.online, self.target, self.ema):
                    network.reward_scale.fill_(scale)

    @torch.no_grad()
    def _average(self, rate: float) -> None:
        mine: list[Tensor] = list(self.ema.parameters())
        torch._foreach_lerp_(mine, list(self.online.parameters()), rate)
        for buffer, theirs in zip(self.ema.buffers(), self.online.buffers(), strict=True):
            buffer.copy_(theirs)

    @torch.no_grad()
    def assess(self, held_out: Batch) -> tuple[float, float]:
        """The mean loss and Q-value of a batch, with no noise, no learning and no random draw."""
        batch = devices.as_transitions(held_out, self.device)
        batch = batch._replace(reward=batch.reward / self.online.reward_scale)
        with devices.keeping_random_state():
            output = self.online.objective(self.online.eval(), self.target.eval(), batch)
        for network in (self.online, self.target):
            network.train()
        return float(output.loss.mean()), float(output.metrics.get("mean_q", np.nan))

    def get_state(self) -> State:
        saved = {}
        for name in [name for name in vars(self) if name not in self._not_saved]:
            try:
                saved[name] = persistence.capture(getattr(self, name), name)
            except TypeError as error:
                self._not_saved.add(name)
                if not callable(getattr(self, name)):
                    log.warning("Warning: the learner's %s, which is not saved.", error)
        if not all(np.isfinite(array).all() for array in persistence.arrays_in(saved["online"])):
            raise DivergedError(_DIVERGED.format("a weight is"))
        rates = [self.settings.lr, float(self.lr)]
        return {"attributes": saved, "lr": rates, "random": devices.get_random_state(self.device)}

    def set_state(self, state: State) -> None:
        for name, saved in state["attributes"].items():
            setattr(self, name, persistence.restore(getattr(self, name, None), saved, self.device))
        configured, reached = state.get("lr", (None, None))
        if configured == self.settings.lr and self.settings.learner:  # which may have changed it
            self.lr = reached
        devices.set_random_state(self.device, state["random"])


def make_learner(network: QNetwork, settings: config.Train, device: torch.device) -> Learner:
    if not settings.learner:
        return Learner(network, settings, device)
    kind = plugins.find("learner", settings.learner)
    with plugins.making("learner", settings.learner):
        if not (isinstance(kind, type) and issubclass(kind, Learner)):
            raise TypeError("it is no subclass of agent.parts.Learner")
        return kind(network, settings, device, **plugins.keywords(settings.learner_kwargs))
