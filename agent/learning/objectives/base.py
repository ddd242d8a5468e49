"""What every objective shares: the temporal-difference backup."""

from collections.abc import Callable, Mapping
from types import MappingProxyType
from typing import NamedTuple

import torch
from torch import Tensor

from agent import config
from agent.learning import losses
from agent.networks.q_network import Prediction, QNetwork, Readout

_FORBIDDEN = -1e9  # finite, so that a weight of zero cancels it
Penalty = Callable[[Tensor, Tensor], Tensor]  # from all Q-values and the action taken

LARGEST_GAP = 1  # that counts in the action gap, so that a wrong estimate cannot swamp a reward


class Transitions(NamedTuple):
    """A batch as tensors on the learner's device. Each field's first axis is the batch.

    Attributes:
        obs: The stacks in which the agent acted.
        action: The number of the action that it took.
        reward: The discounted sum of the next n rewards.
        discount: What the value of `next_obs` is multiplied by. It is 0 after a terminal step.
        next_obs: The stacks of n steps later.
        weight: The importance weights, which make up for drawing by priority.
    """

    obs: Tensor
    action: Tensor
    reward: Tensor
    discount: Tensor
    next_obs: Tensor
    weight: Tensor


class Backup(NamedTuple):
    """A batch's predictions and targets. Only `predicted` has a gradient."""

    predicted: Tensor  # (batch, k): the outputs for the action taken
    fractions: Tensor | None  # (batch, k): which quantiles they are, where the head draws them
    q: Tensor  # (batch,): their expectation
    target: Tensor  # (batch,): what `q` should be
    reward: Tensor  # (batch,): n steps' worth, with any bonus
    discount: Tensor  # (batch,): 0 after a terminal step
    next_outputs: Tensor  # (batch, action, k): of the target network
    next_policy: Tensor  # (batch, action): the weight of each next action

    def next_values(self) -> Tensor:
        """(batch, k): each of the next state's outputs, carried back as a value."""
        following = (self.next_policy[:, :, None] * self.next_outputs).sum(1)
        return self.reward[:, None] + self.discount[:, None] * following


class LossOutput(NamedTuple):
    """What an objective gives for a batch."""

    loss: Tensor  # (batch,), before importance weights
    priority: Tensor  # (batch,): the error that the memory ranks by
    metrics: Mapping[str, Tensor | float] = MappingProxyType({})  # logged as their means


class Objective(Readout):
    """A loss, together with the meaning of the head's outputs.

    To make your own, subclass it, set `outputs`, and write `loss`. Keep to fixed shapes and read
    nothing back from the device, so that CUDA can replay a graph.

    Args:
        settings: The run's `loss.*` keys.
    """

    def __init__(self, settings: config.Loss) -> None:
        super().__init__()
        self.settings = settings

    def loss(self, backup: Backup) -> LossOutput:
        raise NotImplementedError(f"{type(self).__name__} has no loss method")

    def forward(
        self, online: QNetwork, target: QNetwork, batch: Transitions, penalty: Penalty | None = None
    ) -> LossOutput:
        prediction = online(batch.obs, self.settings.shift)
        backup = self.backup(prediction, online, target, batch)
        output = self.loss(backup)
        if not output.loss.shape == output.priority.shape == backup.q.shape:
            raise ValueError(f"{type(self).__name__}.loss must give one loss and priority a sample")
        if penalty or self.settings.conservative:
            q = _masked(self.expectation(prediction.outputs), online.allowed(batch.obs))
            extra = self.settings.conservative * losses.conservative(q, batch.action)
            output = output._replace(
                loss=output.loss + extra + (penalty(q, batch.action) if penalty else 0)
            )
        mean_q = backup.q.mean() * online.reward_scale
        return output._replace(metrics={"mean_q": mean_q, **output.metrics})

    def backup(
        self, prediction: Prediction, online: QNetwork, target: QNetwork, batch: Transitions
    ) -> Backup:
        settings, action = self.settings, batch.action[:, None]
        outputs, fractions = prediction
        predicted = outputs.gather(1, action[:, None].expand(-1, 1, outputs.shape[2])).squeeze(1)
        with torch.no_grad():
            q = self.expectation(outputs)
            q_taken = q.gather(1, action).squeeze(1)
            next_outputs = target(batch.next_obs, settings.shift).outputs
            next_q = target.objective.expectation(next_outputs)
            policy, reward = self._policy_and_reward(online, target, batch, next_q)
            if settings.action_gap:  # advantage learning (Bellemare et al. 2016)
                gap = _masked(q, online.allowed(batch.obs)).amax(1) - q_taken
                reward = reward - settings.action_gap * gap.clamp(0, LARGEST_GAP)
            expected = reward + batch.discount * (policy * next_q).sum(1)
        return Backup(
            predicted, fractions, q_taken, expected, reward, batch.discount, next_outputs, policy
        )

    def _policy_and_reward(
        self, online: QNetwork, target: QNetwork, batch: Transitions, next_q: Tensor
    ) -> tuple[Tensor, Tensor]:
        """The weights of the next actions in the target, and the reward with any bonus."""
        settings, allowed = self.settings, online.allowed(batch.next_obs)
        if settings.munchausen:
            q = target.objective.expectation(target(batch.obs, settings.shift).outputs)
            bonus, policy, entropy = losses.munchausen(
                _masked(q, online.allowed(batch.obs)),
                batch.action,
                _masked(next_q, allowed),
                settings.tau,
                settings.alpha,
            )
            return policy, batch.reward + bonus + batch.discount * entropy
        if settings.double:
            next_q = self.expectation(online(batch.next_obs, settings.shift).outputs)
        best = _masked(next_q, allowed).argmax(1, keepdim=True)
        return (best == torch.arange(online.actions, device=best.device)).float(), batch.reward


def _masked(q: Tensor, allowed: Tensor | None) -> Tensor:
    return q if allowed is None else q.masked_fill(~allowed, _FORBIDDEN)
