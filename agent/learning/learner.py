"""The one learner. A recipe chooses its parts, and a user may subclass it."""

import copy
import functools
import logging
import math
from collections.abc import Callable, Mapping
from typing import NamedTuple, cast

import numpy as np
import torch
from torch import Tensor

from agent import config
from agent.core import persistence, plugins, randomness
from agent.core.errors import DivergedError
from agent.core.randomness import Stream
from agent.core.state import State
from agent.core.tasks import Task
from agent.learning import batches, devices, losses, optimizers, policy, sharded
from agent.learning.objectives import BUILT_IN, LossOutput, Transitions
from agent.learning.rewards import RewardScale
from agent.memory import Batch, Replay
from agent.networks import encoders, layers
from agent.networks.q_network import QNetwork

log = logging.getLogger(__name__)
_OBSERVE_EVERY = 16  # updates between two looks at the inputs' statistics
_DIVERGED = "Learning diverged: {} NaN or infinite. Try a lower lr, or optimizer.clip=10."


# The attributes that are not saved as they are, or that are made anew from the others.
_DERIVED = {"settings", "device", "lr", "lr_schedule", "_demonstrations", "_draw", "_waiting"}
_DERIVED |= {"_cuda", "_sharded", "_trained", "_averaged"}


def _unscheduled(lr: float) -> float:
    return lr


class _Tensors(NamedTuple):
    """A network's tensors, listed once, since walking its modules would slow a small update."""

    weights: list[Tensor]
    buffers: list[Tensor]

    @classmethod
    def of(cls, network: QNetwork) -> "_Tensors":
        return cls(list(network.parameters()), list(network.buffers()))


class UpdateResult(NamedTuple):
    """Each transition's new priority, and the update's metrics."""

    priorities: np.ndarray
    metrics: dict[str, float]


class Learner:
    """Owns the networks and the optimiser, and makes the updates.

    Every attribute that a subclass adds is saved and resumed: see docs/extending.md.

    Args:
        network: The online network, from which the target and the average are copied.
        settings: All of the run's keys.
        device: Where it learns.
    """

    def __init__(self, network: QNetwork, settings: config.Train, device: torch.device) -> None:
        self.settings = settings
        self.device = device
        devices.place(network, device)
        network.bf16 = settings.cuda.bf16 and device.type == "cuda"
        self.online = network
        self.target = copy.deepcopy(network).requires_grad_(False)
        # The network that is evaluated and shipped: a moving average, if the recipe keeps one.
        self.ema = copy.deepcopy(self.target) if settings.ema else network
        self.lr = settings.lr
        # From `lr` to the rate that holds now.
        self.lr_schedule: Callable[[float], float] = _unscheduled
        self.reset_optimizer()
        self.rewards = RewardScale(settings.takes_roots)
        self.updates = 0
        self._demonstrations: Replay | None = None
        self._draw: batches.Draw | None = None  # while `step` is given its batch
        self._waiting: sharded.Started | None = None
        self._shift_random = np.random.default_rng([settings.seed, Stream.SHIFTS])
        self._cuda = self._cuda_update() if device.type == "cuda" else None

    def reset_optimizer(self) -> None:
        """Start the optimiser afresh, on the weights that the online network has now."""
        self._trained: list[Tensor] = [w for w in self.online.parameters() if w.requires_grad]
        self.optimizer = optimizers.make_optimizer(self._trained, self.settings.optimizer, self.lr)
        self._averaged = _Tensors.of(self.ema), _Tensors.of(self.online)
        self._sharded = self._sharded_update()

    def _sharded_update(self) -> sharded.ShardedUpdate | None:
        if any(map(self._overrides, ("loss", "step", "update"))):
            return None
        return sharded.if_it_fits(
            (self.online, self.target, self.ema), self.optimizer, self.settings
        )

    def _overrides(self, method: str) -> bool:
        return getattr(type(self), method) is not getattr(Learner, method)

    @property
    def actor(self) -> QNetwork:
        """The network that plays the training games."""
        return self.ema if self.settings.actor == "ema" else self.online

    def q_values(self, stacks: np.ndarray) -> np.ndarray:
        """Those from which training chooses its actions."""
        if self._sharded and stacks.dtype == np.uint8:
            return self._sharded.q_values(stacks)
        return policy.q_values(self.actor, stacks)

    def loss(self, batch: Transitions) -> LossOutput:
        """Override it to change the batch, or to add to the loss or the metrics."""
        return batches.loss(
            self._draw, self.online, self.target, batch, self.settings.imitation.margin
        )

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

    def imitate(self, demonstrations: Replay | None) -> None:
        """From now on, a share of each batch comes from these."""
        self._demonstrations = demonstrations

    def learn(self, memory: Replay, beta: float) -> dict[str, float]:
        """Draw a batch, update on it, and give the memory its new priorities. Returns metrics."""
        wanted, unit = self.settings.stalling, float(self.online.reward_scale)
        stalling = batches.Stalling(wanted.cost * unit, wanted.after)
        if self._sharded:
            return self._learn_sharded(self._sharded, memory, beta, stalling)
        # `loss` keeps its one argument for users' learners, so the rest of the draw waits here.
        self._draw = draw = self._sample(memory, beta, stalling)
        priorities, metrics = self.update(draw.batch)
        self._draw = None
        batches.update_priorities(draw, priorities, memory, self._demonstrations)
        return metrics

    def _learn_sharded(
        self, stages: sharded.ShardedUpdate, memory: Replay, beta: float, stalling: batches.Stalling
    ) -> dict[str, float]:
        """Commit the batch that the last call started, and start the next one."""
        draw = functools.partial(stages.draw, memory, beta, stalling, self._shift_random)
        started = self._waiting or self._start(stages, draw())
        next_draw = Task(draw)
        priorities, metrics = self._commit(stages, started.drawn.batch, stages.finish(started))
        drawn = next_draw.result()
        memory.update_priorities(started.drawn.batch.id, priorities)
        # Not `stages`: in the commit, a user's `after_update` may have replaced a network.
        self._waiting = self._start(self._sharded, drawn) if self._sharded else None
        return metrics

    def _sample(self, memory: Replay, beta: float, stalling: batches.Stalling) -> batches.Draw:
        settings = self.settings
        if self._demonstrations:
            return batches.with_demonstrations(
                memory, self._demonstrations, settings, beta, stalling, self.updates
            )
        if self.online.carry_size:
            return batches.runs(
                memory, settings.batch_size, settings.memory.sequence, beta, stalling
            )
        pinned = self._cuda.batch if self._cuda else None
        return batches.transitions(memory, settings.batch_size, beta, stalling, out=pinned)

    def update(self, batch: Batch) -> UpdateResult:
        """One update on this batch, with all that goes before and after its gradient step."""
        if stages := self._sharded:
            if self._waiting:  # whose fit must not see the weights change
                stages.finish(self._waiting)
            started = self._start(stages, stages.with_shifts(batch, self._shift_random))
            return self._commit(stages, batch, stages.finish(started))
        self._observe(batch)
        self._set_rates()
        if self._cuda:
            output = self._cuda(batch)
        else:
            output = self.step(devices.as_transitions(batch, self.device))
        if self.settings.ema:
            self._average()
        metrics = {name: _mean(value) for name, value in output.metrics.items()}
        return self._after_step(output.priority.numpy(force=True), metrics)

    def _start(self, stages: sharded.ShardedUpdate, drawn: sharded.Drawn) -> sharded.Started:
        self._observe(drawn.batch)
        return stages.start(drawn)

    def _commit(
        self, stages: sharded.ShardedUpdate, batch: Batch, fit: sharded.Fit
    ) -> UpdateResult:
        self._set_rates()
        stages.commit(fit, cast(optimizers.Adam, self.optimizer), self._average_share())
        if self._overrides("after_update"):
            stages.show_gradients(fit)
        result = self._after_step(np.abs(fit.target - fit.q), stages.metrics(fit, batch))
        if self._overrides("after_update"):  # which may have replaced a network
            self._sharded = self._sharded_update()
        return result

    def _set_rates(self) -> None:
        lr = self.lr_schedule(self.lr)
        for group in self.optimizer.param_groups:
            if isinstance(group["lr"], Tensor):
                group["lr"].fill_(lr)
            else:
                group["lr"] = lr
            if decay := self.settings.optimizer.weight_decay:  # also for a learner's own optimiser
                group["weight_decay"] = decay

    def _after_step(self, priorities: np.ndarray, metrics: dict[str, float]) -> UpdateResult:
        self.updates += 1
        if self.updates % self.settings.target_every == 0:
            self.target.load_state_dict(self.online.state_dict())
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

        # A graph would freeze whatever Python decides from update to update.
        settings = self.settings
        ours = type(self) is Learner and settings.loss.kind in BUILT_IN
        ours = ours and isinstance(self.optimizer, optimizers.Moments)
        steady = not (settings.demonstrations or settings.network.recurrent)
        if not (settings.cuda.graph and ours and steady):
            return devices.CudaUpdate(self.step, None)
        self.optimizer.param_groups[0]["lr"] = torch.tensor(self.lr, device=self.device)
        return devices.CudaUpdate(self.step, changed)

    @torch.no_grad()
    def calibrate(self, warmup: Batch) -> None:
        """Show the warm-up's transitions to a trunk that wants their statistics."""
        batch = devices.as_transitions(warmup, self.device)
        layers.calibrate(self.online.trunk, batch.obs, batch.action, batch.next_obs)
        for network in {self.target, self.ema} - {self.online}:
            network.load_state_dict(self.online.state_dict())

    def _observe(self, batch: Batch) -> None:
        """Now and then, bring the statistics of the inputs and of the rewards up to date."""
        if self.updates % _OBSERVE_EVERY:
            return
        if isinstance(self.online.trunk, encoders.Encoders):
            self.online.trunk.observe(torch.from_numpy(batch.obs).to(self.device))
        if self.settings.scales_rewards:
            before = float(self.online.reward_scale)
            if (scale := self.rewards.suggest(before, untrained=not self.updates)) != before:
                what = "Rewards' square roots" if self.settings.takes_roots else "Rewards"
                log.info("%s are learned in units of %g from here on.", what, scale)
                for network in {self.online, self.target, self.ema}:
                    network.reward_scale.fill_(scale)

    def _average_share(self) -> float:
        """It is a plain mean at first, so that the random start is forgotten at once."""
        return max(self.settings.ema, 1 / (self.updates + 1))

    @torch.no_grad()
    def _average(self) -> None:
        average, online = self._averaged
        torch._foreach_lerp_(average.weights, online.weights, self._average_share())
        for buffer, latest in zip(average.buffers, online.buffers, strict=True):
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
            "waiting": self._waiting and [*self._waiting.drawn.batch, self._waiting.drawn.shifts],
            "lr": [self.settings.lr, float(self.lr)],
            "weight_decay": self.settings.optimizer.weight_decay,
            "random": devices.get_random_state(self.device),
            "global_random": persistence.capture(randomness.get_global(), "random"),
        }

    def set_state(self, state: State) -> None:
        fresh_groups = [dict(group) for group in self.optimizer.param_groups]
        for name, saved in state["attributes"].items():
            setattr(self, name, persistence.restore(getattr(self, name, None), saved, self.device))
        if state.get("weight_decay") != self.settings.optimizer.weight_decay:
            # An optimiser of torch's has just loaded the old value with its state.
            for group, fresh in zip(self.optimizer.param_groups, fresh_groups, strict=True):
                if "weight_decay" in fresh:
                    group["weight_decay"] = fresh["weight_decay"]
        self._sharded = self._sharded_update()
        if self._sharded and state["waiting"]:
            *fields, shifts = state["waiting"]
            self._waiting = self._sharded.start(sharded.Drawn(Batch(*fields), shifts))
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
