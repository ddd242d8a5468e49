"""Adam and centred RMSProp, which look like `torch.optim`'s classes.

Their state exists before the first step, which makes it simple to capture in a CUDA graph, and not
subclassing `torch.optim.Optimizer` spares seconds of imports at every start.
"""

import math
from collections.abc import Callable, Iterable
from typing import Any, Protocol

import numpy as np
import torch
from torch import Tensor
from torch.optim.adam import adam

from agent import config
from agent.core import plugins
from agent.core.jit import vectorized

_RMSPROP_DECAY = 0.95


@vectorized
def _rmsprop_in_one_pass(
    weights: np.ndarray,
    grads: np.ndarray,
    means: np.ndarray,
    squares: np.ndarray,
    rates: np.ndarray,
) -> None:
    lr, eps = rates
    share = np.float32(1 - _RMSPROP_DECAY)
    for at in range(len(weights)):
        grad = grads[at]
        mean = means[at] + share * (grad - means[at])
        square = squares[at] + share * (grad * grad - squares[at])
        means[at], squares[at] = mean, square
        weights[at] -= lr * grad / np.sqrt(square - mean * mean + eps)


@vectorized
def _adam_in_one_pass(
    weights: np.ndarray,
    grads: np.ndarray,
    means: np.ndarray,
    squares: np.ndarray,
    rates: np.ndarray,
) -> None:
    first, second, step, correction, eps = rates
    for at in range(len(weights)):
        grad = grads[at]
        means[at] = mean = means[at] + first * (grad - means[at])
        squares[at] = square = squares[at] + second * (grad * grad - squares[at])
        weights[at] -= step * mean / (np.sqrt(square) * correction + eps)


def flat(tensor: Tensor) -> np.ndarray:
    """A view in storage order, which a weight shares with its gradient and its averages."""
    return tensor.numpy(force=True).ravel("K")


class Optimizer(Protocol):
    param_groups: list[dict[str, Any]]

    def step(self) -> Any: ...
    def state_dict(self) -> dict[str, Any]: ...
    def load_state_dict(self, state_dict: dict[str, Any]) -> None: ...


class Moments:
    """An optimiser that keeps running means of each gradient and of its square."""

    def __init__(
        self, parameters: Iterable[Tensor], lr: float, eps: float, weight_decay: float = 0.0
    ) -> None:
        self.parameters = list(parameters)
        self.param_groups: list[dict[str, Any]] = [{"params": self.parameters, "lr": lr}]
        self.eps, self.weight_decay = eps, weight_decay
        self.means = [torch.zeros_like(parameter) for parameter in self.parameters]
        self.squares = [torch.zeros_like(parameter) for parameter in self.parameters]
        self.steps = [torch.zeros((), device=parameter.device) for parameter in self.parameters]
        self._arrays: list[list[np.ndarray]] = []

    def state_dict(self) -> dict[str, Any]:
        return {"mean": self.means, "square": self.squares, "steps": self.steps}

    def load_state_dict(self, state_dict: dict[str, Any]) -> None:
        for name, tensors in self.state_dict().items():
            for tensor, saved in zip(tensors, state_dict[name], strict=True):
                tensor.copy_(saved)

    @torch.no_grad()
    def step(self) -> None:
        lr = self.param_groups[0]["lr"]
        if self.weight_decay:  # decoupled (Loshchilov and Hutter 2019)
            torch._foreach_mul_(self.parameters, 1 - lr * self.weight_decay)
        grads = [torch.zeros_like(p) if p.grad is None else p.grad for p in self.parameters]
        (self._apply_on_cpu if grads[0].is_cpu else self._apply)(grads, lr)

    def _apply(self, grads: list[Tensor], lr: float) -> None:
        raise NotImplementedError

    def _apply_on_cpu(self, grads: list[Tensor], lr: float) -> None:
        raise NotImplementedError

    def _each_weight(self, loop: Callable[..., None], grads: list[Tensor], *rates: float) -> None:
        if not self._arrays:
            self._arrays = [
                [*map(flat, each)] for each in (self.parameters, self.means, self.squares)
            ]
        numbers = np.array(rates, np.float32)
        for grad, weights, means, squares in zip(grads, *self._arrays, strict=True):
            loop(weights, flat(grad), means, squares, numbers)


class Adam(Moments):
    BETAS = (0.9, 0.999)

    def _apply_on_cpu(self, grads: list[Tensor], lr: float) -> None:
        torch._foreach_add_(self.steps, 1)
        (first, second), steps = self.BETAS, float(self.steps[0])
        step, correction = lr / (1 - first**steps), 1 / math.sqrt(1 - second**steps)
        self._each_weight(
            _adam_in_one_pass, grads, 1 - first, 1 - second, step, correction, self.eps
        )

    def _apply(self, grads: list[Tensor], lr: float) -> None:
        adam(
            self.parameters,
            grads,
            exp_avgs=self.means,
            exp_avg_sqs=self.squares,
            max_exp_avg_sqs=[],
            state_steps=self.steps,
            fused=True,
            amsgrad=False,
            beta1=self.BETAS[0],
            beta2=self.BETAS[1],
            lr=lr,
            weight_decay=0.0,
            eps=self.eps,
            maximize=False,
        )


class RMSProp(Moments):
    """DeepMind's form, with eps inside the root. PyTorch's adds it outside."""

    def _apply_on_cpu(self, grads: list[Tensor], lr: float) -> None:
        self._each_weight(_rmsprop_in_one_pass, grads, lr, self.eps)

    def _apply(self, grads: list[Tensor], lr: float) -> None:
        torch._foreach_lerp_(self.means, grads, 1 - _RMSPROP_DECAY)
        torch._foreach_mul_(self.squares, _RMSPROP_DECAY)
        torch._foreach_addcmul_(self.squares, grads, grads, 1 - _RMSPROP_DECAY)
        spreads = torch._foreach_addcmul(self.squares, self.means, self.means, -1)
        torch._foreach_add_(spreads, self.eps)
        torch._foreach_sqrt_(spreads)
        torch._foreach_addcdiv_(self.parameters, grads, spreads, -lr)


BUILT_IN = {"adam": Adam, "rmsprop": RMSProp}


def make_optimizer(parameters: list[Tensor], settings: config.Optimizer, lr: float) -> Optimizer:
    keywords: dict[str, Any] = {"lr": lr}
    keywords |= {"weight_decay": settings.weight_decay} if settings.weight_decay else {}
    ours = settings.kind in BUILT_IN
    keywords |= {"eps": settings.eps} if ours else plugins.keywords(settings.kwargs)
    with plugins.making("optimizer.kind", settings.kind):
        optimizer = plugins.find("optimizer.kind", settings.kind, BUILT_IN)(parameters, **keywords)
        if not all(hasattr(optimizer, name) for name in ("param_groups", "step", "state_dict")):
            raise TypeError("it is no torch.optim.Optimizer")
    return optimizer
