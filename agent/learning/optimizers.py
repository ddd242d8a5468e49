"""Adam and centred RMSProp, with all their state allocated up front.

State that exists before the first step is simple to save and to capture in a CUDA graph, and not
subclassing `torch.optim.Optimizer` spares seconds of imports at every start.
"""

import numpy as np
import torch
from torch import Tensor
from torch.optim.adam import adam

from agent import config
from agent.jit import vectorized

_RMSPROP_DECAY = 0.95


@vectorized
def _rmsprop_in_one_pass(
    weights: np.ndarray,
    grads: np.ndarray,
    means: np.ndarray,
    squares: np.ndarray,
    lr: np.float32,
    eps: np.float32,
) -> None:
    share = np.float32(1 - _RMSPROP_DECAY)
    for at in range(len(weights)):
        grad = grads[at]
        mean = means[at] + share * (grad - means[at])
        square = squares[at] + share * (grad * grad - squares[at])
        means[at], squares[at] = mean, square
        weights[at] -= lr * grad / np.sqrt(square - mean * mean + eps)


def _flat(tensor: Tensor) -> np.ndarray:
    """A view in storage order, which a weight shares with its gradient and its averages."""
    return tensor.detach().as_strided([tensor.numel()], [1]).numpy()


class Optimizer:
    def __init__(self, named: dict[str, Tensor], settings: config.Optimizer, lr: float) -> None:
        parameters = list(named.values())
        self._parameters, self._settings, self._lr = parameters, settings, lr
        self._means = [torch.zeros_like(parameter) for parameter in parameters]
        self._squares = [torch.zeros_like(parameter) for parameter in parameters]
        self._steps = [torch.zeros((), device=parameter.device) for parameter in parameters]
        parts = {"mean": self._means, "square": self._squares, "steps": self._steps}
        self.state = {
            f"optimizer.{part}.{name}": tensor
            for part, tensors in parts.items()
            for name, tensor in zip(named, tensors, strict=True)
        }

    def descend(self, loss: Tensor) -> None:
        for parameter in self._parameters:
            parameter.grad = None
        loss.backward()
        with torch.no_grad():
            if self._settings.clip:
                torch.nn.utils.clip_grad_norm_(self._parameters, self._settings.clip)
            grads = [torch.zeros_like(p) if p.grad is None else p.grad for p in self._parameters]
            (self._adam if self._settings.kind == "adam" else self._rmsprop)(grads)

    def _adam(self, grads: list[Tensor]) -> None:
        adam(
            *(self._parameters, grads, self._means, self._squares, [], self._steps),
            fused=True,
            amsgrad=False,
            beta1=0.9,
            beta2=0.999,
            lr=self._lr,
            weight_decay=0.0,
            eps=self._settings.eps,
            maximize=False,
        )

    def _rmsprop(self, grads: list[Tensor]) -> None:
        """DeepMind's form, with eps inside the root. PyTorch's adds it outside."""
        if grads[0].is_cpu:  # PyTorch has no fused RMSProp, and would make seven passes
            lr, eps = np.float32(self._lr), np.float32(self._settings.eps)
            for tensors in zip(self._parameters, grads, self._means, self._squares, strict=True):
                weights, grad, mean, square = map(_flat, tensors)
                _rmsprop_in_one_pass(weights, grad, mean, square, lr, eps)
        else:
            self._rmsprop_on_any_device(grads)

    def _rmsprop_on_any_device(self, grads: list[Tensor]) -> None:
        torch._foreach_lerp_(self._means, grads, 1 - _RMSPROP_DECAY)
        torch._foreach_mul_(self._squares, _RMSPROP_DECAY)
        torch._foreach_addcmul_(self._squares, grads, grads, 1 - _RMSPROP_DECAY)
        spreads = torch._foreach_addcmul(self._squares, self._means, self._means, -1)
        torch._foreach_add_(spreads, self._settings.eps)
        torch._foreach_sqrt_(spreads)
        torch._foreach_addcdiv_(self._parameters, grads, spreads, -self._lr)
