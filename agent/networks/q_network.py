"""The Q-network: a trunk, hidden layers, and a head whose outputs the objective reads."""

from typing import TYPE_CHECKING, NamedTuple

import torch
from torch import Tensor, nn

from agent import config
from agent.core import machine
from agent.core.errors import UserError, describe
from agent.envs.layout import Layout
from agent.networks.encoders import Encoders, make_encoder
from agent.networks.layers import NoisyLinear, SharedBiasLinear
from agent.networks.sparse_linear import SparseLinear

if TYPE_CHECKING:
    from agent.learning.objectives import Objective

_BYTES_PER_WEIGHT = 24  # with its gradient, its two copies and the optimiser's state


class Prediction(NamedTuple):
    outputs: Tensor  # (batch, action, k): one value, k logits or k quantiles
    fractions: Tensor | None  # (batch, k): which quantiles, where the head draws them


class QNetwork(nn.Module):
    reward_scale: Tensor  # the network's values are in units of this

    def __init__(
        self, layout: Layout, actions: int, settings: config.Train, objective: "Objective"
    ) -> None:
        super().__init__()
        parts, game = settings.network, settings.game
        self.actions, self.masked = actions, bool(layout.mask)
        self.trunk = make_encoder(layout, game.stack, (game.height, game.width), parts)
        self.bf16 = False
        blank = torch.from_numpy(layout.blank_frame(game.height, game.width))
        features = self._count_features(torch.stack([blank] * game.stack), parts.trunk)
        self.objective = objective
        self.embed = objective.embedding(features)

        def linear(inputs: int, outputs: int) -> nn.Linear:
            if parts.noisy:
                return NoisyLinear(inputs, outputs, parts.sigma)
            # These trunks are sure to end in a ReLU, as the sparse layer needs.
            return (SparseLinear if parts.trunk in ("motion", "board") else nn.Linear)(
                inputs, outputs
            )

        # The dueling streams' first layers read the same features, so they are one matrix.
        self._split = parts.dueling and parts.streams == "separate"
        width, outputs = parts.hidden * (2 if self._split else 1), objective.outputs
        _check_room(width * (features + (parts.layers - 1) * width + actions * outputs))
        self.hidden = nn.Sequential()
        for inputs in [features] + [width] * (parts.layers - 1):
            norm = nn.LayerNorm(width) if parts.layer_norm else nn.Identity()
            self.hidden.extend([linear(inputs, width), norm, nn.ReLU()])
        last = SharedBiasLinear if parts.shared_bias else linear
        self.advantage = last(parts.hidden, actions * outputs)
        self.value = linear(parts.hidden, outputs) if parts.dueling else None
        self.register_buffer("reward_scale", torch.ones(()), persistent=settings.scale_rewards)

    def _count_features(self, stack: Tensor, name: str) -> int:
        try:
            with torch.no_grad():
                given = stack[None] if isinstance(self.trunk, Encoders) else stack[None].float()
                features = int(self.trunk.eval()(given).shape[1])
        except Exception as error:
            raise UserError(
                f"network.trunk={name} cannot read stacks of {tuple(stack.shape)}. "
                + describe(error)
            ) from None
        self.trunk.train()
        return features

    @property
    def device(self) -> torch.device:
        return self.reward_scale.device

    def forward(self, stacks: Tensor, shift: int = 0) -> Prediction:
        if not self.bf16:
            return self.head(self._features(stacks, shift))
        # The trunk alone: near 20, Q-values in bfloat16 would be 0.125 apart.
        with torch.autocast(stacks.device.type, torch.bfloat16, cache_enabled=False):
            features = self._features(stacks, shift)
        return self.head(features.float())

    def _features(self, stacks: Tensor, shift: int) -> Tensor:
        shifted = shift and self.training and getattr(self.trunk, "shifts", False)
        return self.trunk(stacks, shift) if shifted else self.trunk(stacks)

    def head(self, features: Tensor) -> Prediction:
        fractions = None
        if self.embed is not None:
            features, fractions = self.embed(features)
        hidden = self.hidden(features)
        for_value, for_advantage = hidden.chunk(2, dim=-1) if self._split else (hidden, hidden)
        outputs = self.advantage(for_advantage).unflatten(-1, (self.actions, -1))
        if self.value is not None:
            outputs = outputs + (self.value(for_value).unsqueeze(-2) - outputs.mean(-2, True))
        if fractions is not None:
            outputs = outputs.squeeze(-1).transpose(1, 2)
        return Prediction(outputs, fractions)

    def q_values(self, stacks: Tensor) -> Tensor:
        """Shaped (batch, action), in the environment's own units."""
        return self.objective.expectation(self(stacks).outputs) * self.reward_scale

    def allowed(self, stacks: Tensor) -> Tensor | None:
        """Each stack's action mask; None if the environment gives none."""
        if not (self.masked and isinstance(self.trunk, Encoders)):
            return None
        return self.trunk.vector(stacks)[:, -1, -self.actions :] > 0


def _check_room(weights: int) -> None:
    if (need := weights * _BYTES_PER_WEIGHT) > 2**28 and need > (room := machine.usable_ram()):
        raise UserError(
            f"This network needs about {machine.format_bytes(need)} of RAM, and "
            f"{machine.format_bytes(room)} is free. Lower network.hidden, network.layers or the "
            "frame's size."
        )
