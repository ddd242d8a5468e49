"""What an update learns from: single transitions, demonstrations beside them, or runs of steps."""

from typing import Any

import numpy as np
import torch
from torch import Tensor

from agent import config
from agent.exchange.experience import CARRY
from agent.learning import losses
from agent.learning.objectives import LossOutput, Transitions
from agent.memory import Batch, Replay
from agent.networks.q_network import Prediction, QNetwork

_LARGEST_ERRORS_SHARE = 0.9  # of a run's priority. Its mean error has the rest


class Lesson:
    """Each update calls `draw`, `loss` and `give_back`, in that order."""

    def __init__(self, settings: config.Train) -> None:
        self.settings = settings
        self.room: Batch | None = None  # to sample into
        self.reward_unit = 1.0

    def draw(self, memory: Replay, beta: float, updates: int) -> Batch:
        self.room = memory.sample(self.settings.batch_size, beta, out=self.room)
        self._ids = self.room.id
        return self._charged(self.room, memory)

    def _stalling_costs(self, memory: Replay, ids: np.ndarray) -> np.ndarray:
        stalling = self.settings.stalling
        if not stalling.cost:
            return np.zeros(len(ids), np.float32)
        return np.float32(stalling.cost * self.reward_unit) * (
            memory.steps_unrewarded(ids, stalling.after) == stalling.after
        )

    def _charged(self, batch: Batch, memory: Replay) -> Batch:
        """Stalling draws a state's value towards minus its cost, where it would be drawn to 0.

        An end pays all of the cost at once, so that dying is no way out.
        """
        batch.reward[:] -= self._stalling_costs(memory, batch.id) * (1 - batch.discount)
        return batch

    def loss(self, online: QNetwork, target: QNetwork, batch: Transitions) -> LossOutput:
        return online.objective(online, target, batch)

    def give_back(self, memory: Replay, priorities: np.ndarray) -> None:
        memory.update_priorities(self._ids, priorities)


class Demonstrated(Lesson):
    """Deep Q-learning from Demonstrations (Hester et al. 2018). They lead each batch.

    The margin loss fades, unlike the paper's, or it would hold the agent to its teacher's mistakes.
    """

    def __init__(self, settings: config.Train, demonstrations: Replay) -> None:
        super().__init__(settings)
        self.demonstrations = demonstrations

    def draw(self, memory: Replay, beta: float, updates: int) -> Batch:
        settings, imitation, shown = self.settings, self.settings.imitation, self.demonstrations
        shown.returns = memory.returns
        since = updates - imitation.updates
        count = max(round(settings.batch_size * (imitation.share if since >= 0 else 1)), 1)
        self._strength = min(max(1 - since * settings.update_every / imitation.steps, 0), 1)
        self._parts = [(shown, shown.sample(count, beta))]
        if count < settings.batch_size:
            own = memory.sample(settings.batch_size - count, beta)
            self._parts.append((memory, self._charged(own, memory)))
        return Batch(*map(np.concatenate, zip(*(part for _, part in self._parts), strict=True)))

    def loss(self, online: QNetwork, target: QNetwork, batch: Transitions) -> LossOutput:
        def imitate(q: Tensor, action: Tensor) -> Tensor:
            shown = torch.arange(len(q), device=q.device) < len(self._parts[0][1].id)
            return (
                self._strength
                * shown
                * losses.large_margin(q, action, self.settings.imitation.margin)
            )

        return online.objective(online, target, batch, imitate if self._strength else None)

    def give_back(self, memory: Replay, priorities: np.ndarray) -> None:
        errors = np.split(priorities, [len(self._parts[0][1].id)])
        for (source, part), own in zip(self._parts, errors, strict=False):
            source.update_priorities(part.id, own)


class _Unrolled:
    """A recurrent network after its pass over some runs. It is called with places in those runs."""

    def __init__(self, network: QNetwork, stacks: Tensor, carry: Tensor) -> None:
        self._network, self._allowed = network, network.allowed(stacks.flatten(0, 1))
        self._recalled = network.unroll(stacks, carry)[0].flatten(0, 1)

    def __getattr__(self, name: str) -> Any:
        return getattr(self._network, name)

    def __call__(self, places: Tensor, shift: int = 0) -> Prediction:
        return self._network.read(self._recalled[places])

    def allowed(self, places: Tensor) -> Tensor | None:
        return None if self._allowed is None else self._allowed[places]


class Recurrent(Lesson):
    """Runs of steps from their stored state, after R2D2 (Kapturowski et al. 2019)."""

    _held: list[np.ndarray] | None = None

    def draw(self, memory: Replay, beta: float, updates: int) -> Batch:
        length, horizon = self.settings.memory.sequence, memory.horizon
        starts = memory.sample(max(self.settings.batch_size // length, 1), beta)
        runs = memory.sequences(starts.id, length + horizon)
        reward = np.zeros((len(starts.id), length), np.float32)
        discount = np.ones_like(reward)
        steps = later = np.arange(length)
        for ahead in (slice(at, at + length) for at in range(horizon)):
            reward += discount * runs.reward[:, ahead]
            discount = discount * np.where(runs.valid[:, ahead], runs.discount[:, ahead], 1)
            later = later + runs.valid[:, ahead]
        reward -= self._stalling_costs(memory, starts.id)[:, None] * (1 - discount)

        # A stored state is stale, so a run's first quarter only refreshes it. Zero never is.
        carry, valid = starts.extras[CARRY].astype(np.float32), runs.valid[:, :length]  # type: ignore[attr-defined]
        self._learned = valid & (steps >= length // 4 * carry.any(1, keepdims=True))
        weight = (self._learned * starts.weight[:, None] / max(self._learned.mean(), 1e-3)).astype(
            np.float32
        )
        offsets = np.arange(len(carry))[:, None] * (length + horizon)
        now, later = ((offsets + each * valid).ravel() for each in (steps, later))
        self._ids, self._held = starts.id, [runs.obs, carry, now, later]
        stacks, action = runs.obs.reshape(-1, *runs.obs.shape[2:]), runs.action.ravel()[now]
        return Batch(
            now,
            stacks[now],
            action,
            reward.ravel(),
            np.ravel(discount),
            stacks[later],
            weight.ravel(),
        )

    def loss(self, online: QNetwork, target: QNetwork, batch: Transitions) -> LossOutput:
        if self._held is None:
            return super().loss(online, target, batch)
        stacks, carry, now, later = (
            torch.from_numpy(each).to(online.device) for each in self._held
        )
        with torch.no_grad():
            lagging = _Unrolled(target, stacks, carry)
        places = batch._replace(obs=now, next_obs=later)
        return online.objective(_Unrolled(online, stacks, carry), lagging, places)

    def give_back(self, memory: Replay, priorities: np.ndarray) -> None:
        errors = priorities.reshape(self._learned.shape) * self._learned
        mean = errors.sum(1) / np.maximum(self._learned.sum(1), 1)
        super().give_back(memory, mean + _LARGEST_ERRORS_SHARE * (errors.max(1) - mean))
        self._held = None
