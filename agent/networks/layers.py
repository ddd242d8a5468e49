"""Layers that PyTorch lacks."""

import math
from collections.abc import Iterator
from contextlib import contextmanager
from typing import Self

import torch
from torch import Tensor, nn
from torch.nn import functional

_FARTHEST = 10  # deviations. Past them a value grows by its logarithm, and swamps no other


@contextmanager
def evaluating(*networks: nn.Module) -> Iterator[None]:
    """Evaluation mode for a while. Unlike `train()`, its end leaves frozen modules frozen."""
    modes = [(module, module.training) for network in networks for module in network.modules()]
    for network in networks:
        network.eval()
    try:
        yield
    finally:
        for module, training in modes:
            module.training = training


class Own(nn.Sequential):
    """A user's modules. They are in training mode only in the pass that is learned from."""

    def __init__(self, *modules: nn.Module) -> None:
        super().__init__(*modules)
        frozen = [each for each in self.modules() if not each.training or _is_frozen_norm(each)]
        self.train()  # which is where some modules freeze their parts
        for module in frozen:
            module.training = False

    def forward(self, input: Tensor) -> Tensor:
        if torch.is_grad_enabled() or not self.training:
            return self._through(input)
        with evaluating(self):
            return self._through(input)

    def _through(self, value: Tensor) -> Tensor:
        for module in self:
            value = module(value)
        return value


def _is_frozen_norm(module: nn.Module) -> bool:
    learns = [each.requires_grad for each in module.parameters()]
    return hasattr(module, "running_mean") and bool(learns) and not any(learns)


def calibrate(module: nn.Module, stacks: Tensor, actions: Tensor, next_stacks: Tensor) -> None:
    """Show the warm-up to the outermost modules that ask for it."""
    if callable(wants := getattr(module, "calibrate", None)):
        wants(stacks, actions, next_stacks)
    else:
        for child in module.children():
            calibrate(child, stacks, actions, next_stacks)


class NoisyLinear(nn.Linear):
    """Factorised Gaussian noise (Fortunato et al. 2018): fresh at each call, off in evaluation."""

    def __init__(self, inputs: int, outputs: int, sigma: float) -> None:
        super().__init__(inputs, outputs)
        self.weight_sigma = nn.Parameter(torch.full_like(self.weight, sigma / math.sqrt(inputs)))
        self.bias_sigma = nn.Parameter(torch.full_like(self.bias, sigma / math.sqrt(inputs)))

    def forward(self, input: Tensor) -> Tensor:
        if not self.training:
            return super().forward(input)
        noise = torch.randn(self.in_features + self.out_features, device=input.device)
        into, out_of = (noise.sign() * noise.abs().sqrt()).tensor_split([self.in_features])
        weight = torch.addcmul(self.weight, self.weight_sigma, out_of.outer(into))
        return functional.linear(input, weight, torch.addcmul(self.bias, self.bias_sigma, out_of))


class Recurrent(nn.GRU):
    """A GRU that stays in training mode, the only one in which cuDNN differentiates it.

    It has no dropout, so both modes give the same.
    """

    def train(self, mode: bool = True) -> Self:
        return super().train(True)


class SharedBiasLinear(nn.Linear):
    """One bias for all actions, as in the tuned Double DQN (van Hasselt et al. 2016)."""

    def __init__(self, inputs: int, outputs: int) -> None:
        super().__init__(inputs, outputs)
        self.bias = nn.Parameter(self.bias.detach()[:1].clone())

    def forward(self, input: Tensor) -> Tensor:
        return functional.linear(input, self.weight) + self.bias


class Standardize(nn.Module):
    """Each entry of the last axis less its running mean, over its running deviation."""

    count: Tensor
    mean: Tensor
    variance: Tensor

    def __init__(self, size: int, clips: bool = False) -> None:
        super().__init__()
        self.clips = clips
        self.register_buffer("count", torch.zeros(()))
        self.register_buffer("mean", torch.zeros(size))
        self.register_buffer("variance", torch.ones(size))

    def observe(self, values: Tensor) -> None:
        values = values.reshape(-1, len(self.mean))
        self.count += len(values)
        share = len(values) / self.count
        variance, mean = torch.var_mean(values, 0, correction=0)
        between = (1 - share) * (mean - self.mean).square()
        self.variance.copy_((1 - share) * self.variance + share * (variance + between))
        self.mean += share * (mean - self.mean)

    def forward(self, values: Tensor) -> Tensor:
        deviation = self.variance.sqrt() + 1e-6 * self.mean.abs() + 1e-12
        standard = (values - self.mean) / deviation
        near = standard.clamp(-_FARTHEST, _FARTHEST)
        return (
            near
            if self.clips
            else near + near.sign() * (standard - near).abs().clamp(max=1e30).log1p()
        )
