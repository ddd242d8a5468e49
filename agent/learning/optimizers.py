"""Adam and centred RMSProp, which look like `torch.optim`'s classes.

Their state exists before the first step, which makes it simple to capture in a CUDA graph, and not
subclassing `torch.optim.Optimizer` spares seconds of imports at every start.
"""

import functools
import math
from collections.abc import Iterable, Sequence
from typing import Any, Protocol

import numpy as np
import torch
from torch import Tensor
from torch.optim.adam import adam

from agent import config
from agent.core import plugins
from agent.core.jit import vectorized

_RMSPROP_DECAY = 0.95
_BLOCK = 512  # weights at a time, which stay in the first cache from one step to the next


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
    shards: tuple[np.ndarray, ...],
    means: np.ndarray,
    squares: np.ndarray,
    averages: np.ndarray | None,
    rates: np.ndarray,
) -> None:
    """Sum the shards' gradients in order, take Adam's step, and move any average after it."""
    first, second, step, correction, eps, kept, share = rates
    grads = np.empty(_BLOCK, np.float32)
    for start in range(0, len(weights), _BLOCK):
        block = slice(start, start + _BLOCK)
        weight, mean, square = weights[block], means[block], squares[block]
        grads[:] = 0
        for shard in shards:
            part = shard[block]
            for at in range(len(part)):
                grads[at] += part[at]
        for at in range(len(weight)):
            mean[at] += first * (grads[at] - mean[at])
            square[at] += second * (grads[at] * grads[at] - square[at])
            weight[at] = kept * weight[at] - step * mean[at] / (
                np.sqrt(square[at]) * correction + eps
            )
        if averages is not None:
            average = averages[block]
            for at in range(len(weight)):
                average[at] += share * (weight[at] - average[at])


def flat(tensor: Tensor) -> np.ndarray:
    """A view in storage order, which a weight shares with its gradient and its averages."""
    return tensor.numpy(force=True).ravel("K")


class Optimizer(Protocol):
    """What the learner needs of an optimiser. The classes of torch.optim have it."""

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
        self.eps = eps
        self.weight_decay = weight_decay
        self.means = [torch.zeros_like(parameter) for parameter in self.parameters]
        self.squares = [torch.zeros_like(parameter) for parameter in self.parameters]
        self.steps = [torch.zeros((), device=parameter.device) for parameter in self.parameters]

    def state_dict(self) -> dict[str, Any]:
        return {"mean": self.means, "square": self.squares, "steps": self.steps}

    def load_state_dict(self, state_dict: dict[str, Any]) -> None:
        for name, tensors in self.state_dict().items():
            for tensor, saved in zip(tensors, state_dict[name], strict=True):
                tensor.copy_(saved)

    @torch.no_grad()
    def step(self) -> None:
        grads = [torch.zeros_like(p) if p.grad is None else p.grad for p in self.parameters]
        if grads[0].is_cpu:
            self._apply_on_cpu([flat(grad) for grad in grads])
        else:
            self._decay()
            self._apply(grads)

    @property
    def lr(self) -> Any:
        """A number, or under a CUDA graph a tensor, which may change between replays."""
        return self.param_groups[0]["lr"]

    @functools.cached_property
    def _arrays(self) -> list[tuple[np.ndarray, np.ndarray, np.ndarray]]:
        """Each weight with its two means, as views."""
        each_weight = zip(self.parameters, self.means, self.squares, strict=True)
        return [(flat(weight), flat(mean), flat(square)) for weight, mean, square in each_weight]

    def _decay(self) -> None:
        if self.weight_decay:  # decoupled (Loshchilov and Hutter 2019)
            torch._foreach_mul_(self.parameters, 1 - self.lr * self.weight_decay)

    def _apply(self, grads: list[Tensor]) -> None:
        raise NotImplementedError

    def _apply_on_cpu(self, grads: list[np.ndarray]) -> None:
        raise NotImplementedError


class Adam(Moments):
    """Adam (Kingma and Ba 2015), with the weight decay of AdamW."""

    BETAS = (0.9, 0.999)

    def step_on_shards(
        self,
        grads: Sequence[tuple[np.ndarray, ...]],
        averages: Sequence[np.ndarray | None],
        share: float,
    ) -> None:
        """A step on the CPU, in one pass over each weight.

        `grads` has each weight's gradient from each shard, and `averages` its moving average, which
        goes `share` of the way to the new weight. All are flat, and in the weight's storage order.
        """
        for count in self._step_counts:
            count[0] += 1
        first, second = self.BETAS
        steps = float(self._step_counts[0][0])
        step, correction = self.lr / (1 - first**steps), 1 / math.sqrt(1 - second**steps)
        kept = 1 - self.lr * self.weight_decay
        rates = np.array(
            [1 - first, 1 - second, step, correction, self.eps, kept, share], np.float32
        )
        for (weight, mean, square), shards, average in zip(
            self._arrays, grads, averages, strict=True
        ):
            _adam_in_one_pass(weight, shards, mean, square, average, rates)

    @functools.cached_property
    def _step_counts(self) -> list[np.ndarray]:
        return list(map(flat, self.steps))

    def _apply_on_cpu(self, grads: list[np.ndarray]) -> None:
        self.step_on_shards([(grad,) for grad in grads], [None] * len(grads), 0)

    def _apply(self, grads: list[Tensor]) -> None:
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
            lr=self.lr,
            weight_decay=0.0,
            eps=self.eps,
            maximize=False,
        )


class RMSProp(Moments):
    """DeepMind's form, with eps inside the root. PyTorch's adds it outside."""

    def _apply_on_cpu(self, grads: list[np.ndarray]) -> None:
        self._decay()
        rates = np.array([self.lr, self.eps], np.float32)
        for (weight, mean, square), grad in zip(self._arrays, grads, strict=True):
            _rmsprop_in_one_pass(weight, grad, mean, square, rates)

    def _apply(self, grads: list[Tensor]) -> None:
        torch._foreach_lerp_(self.means, grads, 1 - _RMSPROP_DECAY)
        torch._foreach_mul_(self.squares, _RMSPROP_DECAY)
        torch._foreach_addcmul_(self.squares, grads, grads, 1 - _RMSPROP_DECAY)
        spreads = torch._foreach_addcmul(self.squares, self.means, self.means, -1)
        torch._foreach_add_(spreads, self.eps)
        torch._foreach_sqrt_(spreads)
        changes = torch._foreach_div(grads, spreads)
        torch._foreach_mul_(changes, self.lr)
        torch._foreach_sub_(self.parameters, changes)


BUILT_IN = {"adam": Adam, "rmsprop": RMSProp}


def make_optimizer(parameters: list[Tensor], settings: config.Optimizer, lr: float) -> Optimizer:
    keywords: dict[str, Any] = {"lr": lr}
    if settings.weight_decay:
        keywords["weight_decay"] = settings.weight_decay
    if settings.kind in BUILT_IN:
        keywords["eps"] = settings.eps
    else:
        keywords |= plugins.keywords(settings.kwargs)
    with plugins.making("optimizer.kind", settings.kind):
        optimizer = plugins.find("optimizer.kind", settings.kind, BUILT_IN)(parameters, **keywords)
        if not all(hasattr(optimizer, name) for name in ("param_groups", "step", "state_dict")):
            raise TypeError("it is no torch.optim.Optimizer")
    return optimizer
