"""The Q-network: a trunk, hidden layers, and a head whose outputs the objective reads."""

from contextlib import nullcontext
from typing import NamedTuple

import torch
from torch import Tensor, nn

from agent import config
from agent.core import machine
from agent.core.errors import UserError, describe
from agent.envs.layout import Layout
from agent.networks.compiled import chain, head
from agent.networks.compiled.linear import SparseLinear
from agent.networks.encoders import Encoders, make_encoder
from agent.networks.layers import NoisyLinear, Recurrent, SharedBiasLinear, evaluating
from agent.networks.motion import MotionTrunk

_BYTES_PER_WEIGHT = 24  # with its gradient, its two copies and the optimiser's state


class Prediction(NamedTuple):
    """A head's outputs for a batch of stacks."""

    outputs: Tensor  # (batch, action, k): one value, k logits or k quantiles
    fractions: Tensor | None  # (batch, k): which quantiles, where the head draws them


class Readout(nn.Module):
    """What a head's outputs mean. It is part of the network, and saved with it."""

    outputs = 1  # numbers that the head gives for each action

    def embedding(self, features: int) -> nn.Module | None:
        """A module between trunk and hidden layers, from features to (features, fractions)."""
        return None

    def expectation(self, outputs: Tensor) -> Tensor:
        """Q-values, shaped (batch, action), from outputs shaped (batch, action, k)."""
        return outputs.mean(-1)


class QNetwork(nn.Module):
    """From stacks of frames to a value, or its distribution, for each action."""

    reward_scale: Tensor  # the network's values are in units of this

    def __init__(
        self, layout: Layout, actions: int, settings: config.Train, objective: Readout
    ) -> None:
        super().__init__()
        parts, game = settings.network, settings.game
        self.actions = actions
        self.masked = bool(layout.mask)
        self.trunk = make_encoder(layout, game.stack, (game.height, game.width), parts)
        self.bf16 = False
        blank = torch.from_numpy(layout.blank_frame(game.height, game.width))
        features = self._count_features(torch.stack([blank] * game.stack), parts.trunk)
        self.objective = objective
        self.embed = objective.embedding(features)

        self._shifts = parts.trunk == "motion"
        # The sparse layer needs a ReLU before it. The papers' trunks keep PyTorch's arithmetic.
        motions = [each for each in self.trunk.modules() if isinstance(each, MotionTrunk)]
        sparse = parts.trunk in ("motion", "board") and not parts.noisy

        def linear(inputs: int, outputs: int, after_relu: bool = True) -> nn.Linear:
            if parts.noisy:
                return NoisyLinear(inputs, outputs, parts.sigma)
            return (SparseLinear if sparse and after_relu else nn.Linear)(inputs, outputs)

        after_relu = self.embed is None and all(each.ends_in_relu for each in motions)
        norm, relu = (head.LayerNorm, head.ReLU) if sparse else (nn.LayerNorm, nn.ReLU)
        # The dueling streams' first layers read the same features, so they are one matrix.
        self._split = parts.has_separate_streams
        width, outputs = parts.width, objective.outputs
        weights = width * (features + (parts.layers - 1) * width + actions * outputs)
        to_lower = "network.hidden, network.layers or the frame's size"
        machine.require_ram(weights * _BYTES_PER_WEIGHT, "This network", to_lower)
        self.hidden = nn.Sequential()
        for depth, inputs in enumerate([features] + [width] * (parts.layers - 1)):
            self.hidden.add_module(f"{3 * depth}", linear(inputs, width, after_relu or depth > 0))
            if parts.layer_norm:
                self.hidden.add_module(f"{3 * depth + 1}", norm(width))
            self.hidden.add_module(f"{3 * depth + 2}", relu())
        self.core = Recurrent(width, width, batch_first=True) if parts.recurrent else None
        self.carry_size = width if parts.recurrent else 0
        last = SharedBiasLinear if parts.shared_bias else linear
        self.advantage = last(parts.hidden, actions * outputs)
        self.value = linear(parts.hidden, outputs) if parts.dueling else None
        scaled = settings.scale_rewards or settings.soft_clip
        self.register_buffer("reward_scale", torch.ones(()), persistent=scaled)

    def _count_features(self, stack: Tensor, name: str) -> int:
        try:
            with torch.no_grad(), evaluating(self.trunk):
                given = stack[None] if isinstance(self.trunk, Encoders) else stack[None].float()
                return int(self.trunk(given).shape[1])
        except Exception as error:
            raise UserError(
                f"network.trunk={name} cannot read stacks of {tuple(stack.shape)}. "
                + describe(error)
            ) from None

    @property
    def device(self) -> torch.device:
        return self.reward_scale.device

    def forward(self, stacks: Tensor, shift: int = 0) -> Prediction:
        """In training mode, the `motion` trunk moves each stack by up to `shift` pixels."""
        if self.core is not None:  # as at an episode's start
            return self.read(self.unroll(stacks[:, None], None)[0][:, 0])
        shift = shift if self._shifts and self.training else 0
        if isinstance(self.trunk, MotionTrunk) and self.embed is None and not self.bf16:
            return Prediction(self.trunk(stacks, shift, then=self._top()), None)
        return self.head(self._features(stacks, shift))

    def _features(self, stacks: Tensor, shift: int = 0) -> Tensor:
        # The trunk alone: near 20, Q-values in bfloat16 would be 0.125 apart.
        with (
            torch.autocast("cuda", torch.bfloat16, cache_enabled=False)
            if self.bf16
            else nullcontext()
        ):
            features: Tensor = self.trunk(stacks, shift) if shift else self.trunk(stacks)
        return features.float()

    def unroll(self, stacks: Tensor, carry: Tensor | None) -> tuple[Tensor, Tensor]:
        """For a recurrent network and (batch, time) of stacks: what `read` takes, and the carry."""
        return self.recall(self._features(stacks.flatten(0, 1)), stacks.shape[1], carry)

    def recall(self, features: Tensor, steps: int, carry: Tensor | None) -> tuple[Tensor, Tensor]:
        assert self.core is not None
        hidden = chain.run(self.hidden, features).reshape(-1, steps, self.carry_size)
        recalled, last = self.core(hidden, None if carry is None else carry[None])
        return hidden + recalled, last[0]

    def along_episode(
        self, stacks: Tensor, carry: Tensor | None
    ) -> tuple[Tensor, Tensor, Tensor | None]:
        """For consecutive stacks of one episode: the last hidden layer, the Q-values, the carry."""
        if self.core is not None:
            recalled, carry = self.unroll(stacks[None], carry)
            return recalled[0], self.in_rewards(self.read(recalled[0])), carry
        features = self._features(stacks)
        q = self.in_rewards(self.head(features))
        if self.embed is not None:
            return self.hidden(self.embed(features)[0]).mean(1), q, None
        return self.hidden(features), q, None

    def read(self, recalled: Tensor) -> Prediction:
        return Prediction(chain.run(self._top()[-1:], recalled), None)

    def head(self, features: Tensor) -> Prediction:
        if self.embed is None:
            return Prediction(chain.run(self._top(), features), None)
        features, fractions = self.embed(features)
        for layer in self._top():  # the compiled loops know no axis of fractions
            features = layer(features)
        return Prediction(features.squeeze(-1).transpose(1, 2), fractions)

    def _top(self) -> list[chain.Module]:
        return [*self.hidden, head.Head(self.advantage, self.value, self.actions, self._split)]

    def as_chain(self) -> chain.Chain | None:
        """From stacks and their shifts to the outputs, if every layer has compiled loops here."""
        is_plain = self.embed is None and self.core is None and chain.can_compile(self.reward_scale)
        if not (is_plain and isinstance(self.trunk, MotionTrunk)):
            return None
        layers = [*self.trunk, *self._top()]
        compiled = [layer for layer in layers if chain.is_compiled(layer)]
        return chain.Chain(compiled) if len(compiled) == len(layers) else None

    def q_values(self, stacks: Tensor) -> Tensor:
        """Shaped (batch, action), in the environment's own units."""
        return self.in_rewards(self(stacks))

    def in_rewards(self, prediction: Prediction) -> Tensor:
        return self.objective.expectation(prediction.outputs) * self.reward_scale

    def allowed(self, stacks: Tensor) -> Tensor | None:
        """Each stack's action mask; None if the environment gives none."""
        if not (self.masked and isinstance(self.trunk, Encoders)):
            return None
        return self.trunk.vector(stacks)[:, -1, -self.actions :] > 0
