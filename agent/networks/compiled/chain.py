"""Runs a list of layers. Neighbours that have compiled loops become one step of autograd.

Any other module may stand among them, and runs as PyTorch runs it.
"""

from collections.abc import Callable, Iterable, Sequence
from concurrent.futures import ThreadPoolExecutor
from itertools import chain, groupby
from typing import Any, TypeVar

import numpy as np
import torch
from torch import Tensor

Arrays = Sequence[np.ndarray]
Result = TypeVar("Result")
_SMALLEST_SHARE = 16  # samples. Fewer are not worth a thread
_pool = ThreadPoolExecutor(64, initializer=torch.set_flush_denormal, initargs=(True,))


class Layer:
    """Calling it gives its plain form. `run` and `run_backward` do the same on NumPy arrays."""

    compiles = True  # False for a shape that its loops cannot take
    reads = torch.float32

    def weights(self) -> Sequence[Tensor]:
        return ()

    def run(self, given: Any, weights: Arrays) -> tuple[Any, Any]:
        """The output, and what `run_backward` needs."""
        raise NotImplementedError

    def run_backward(self, kept: Any, weights: Arrays, grad: Any) -> tuple[Any, Arrays]:
        """The gradients of the input and of the weights. It changes none of its arguments."""
        raise NotImplementedError


def can_compile(given: Tensor, dtype: torch.dtype = torch.float32) -> bool:
    tracing = torch.jit.is_tracing()  # type: ignore[attr-defined, no-untyped-call]
    return given.is_cpu and given.dtype == dtype and not tracing


def run(layers: Iterable[Any], *given: Tensor) -> Tensor:
    """The first layer gets all of `given`, each with one entry a sample."""
    for compiled, group in groupby(layers, lambda each: isinstance(each, Layer) and each.compiles):
        members = list(group)
        if compiled and can_compile(given[0], members[0].reads):
            given = (_run_compiled(members, given),)
        else:
            for layer in members:
                given = (layer(*given),)
    return given[0]


def _run_compiled(layers: list[Layer], given: Sequence[Tensor]) -> Tensor:
    weights = [layer.weights() for layer in layers]
    passes = _Passes(layers, [[each.numpy(force=True) for each in own] for own in weights])
    if torch.is_grad_enabled():
        return _Compiled.apply(passes, given, given[0], *chain(*weights))  # type: ignore[no-untyped-call]
    return passes.forward(given)


class _Passes:
    """With several threads, each takes a share of the batch through all the layers."""

    def __init__(self, layers: list[Layer], weights: list[list[np.ndarray]]) -> None:
        self._layers = list(zip(layers, weights, strict=True))

    def forward(self, given: Sequence[Tensor]) -> Tensor:
        arrays, count = [each.numpy(force=True) for each in given], len(given[0])
        threads = max(min(torch.get_num_threads(), count // _SMALLEST_SHARE), 1)
        self._shares = [
            slice(count * at // threads, count * (at + 1) // threads) for at in range(threads)
        ]
        self._kept: list[list[Any]] = [[] for _ in self._shares]

        def through_layers(thread: int) -> np.ndarray:
            share = [each[self._shares[thread]] for each in arrays]
            value: Any = share if len(share) > 1 else share[0]
            for layer, weights in self._layers:
                value, kept = layer.run(value, weights)
                self._kept[thread].append(kept)
            return value

        return _joined(self._on_each_thread(through_layers))

    def backward(self, whole: np.ndarray, to_input: bool) -> list[Tensor | None]:
        def through_layers(thread: int) -> list[np.ndarray]:
            grad, found = whole[self._shares[thread]], list[np.ndarray]()
            for (layer, weights), kept in zip(
                self._layers[::-1], self._kept[thread][::-1], strict=True
            ):
                grad, found[:0] = layer.run_backward(kept, weights, grad)
            return [grad, *found]

        inputs, *by_weight = zip(*self._on_each_thread(through_layers), strict=True)
        sums = (torch.from_numpy(sum(shares[1:], shares[0])) for shares in by_weight)
        return [_joined(inputs) if to_input else None, *sums]

    def _on_each_thread(self, work: Callable[[int], Result]) -> list[Result]:
        others = [_pool.submit(work, thread) for thread in range(1, len(self._shares))]
        return [work(0), *(each.result() for each in others)]


def _joined(shares: Arrays) -> Tensor:
    return torch.from_numpy(np.concatenate(shares) if len(shares) > 1 else shares[0])


class _Compiled(torch.autograd.Function):
    @staticmethod
    def forward(ctx: Any, passes: _Passes, given: Sequence[Tensor], *_: Tensor) -> Tensor:
        ctx.passes = passes
        return passes.forward(given)

    @staticmethod
    @torch.autograd.function.once_differentiable
    def backward(ctx: Any, grad: Tensor) -> tuple[Tensor | None, ...]:
        return None, None, *ctx.passes.backward(grad.contiguous().numpy(), ctx.needs_input_grad[2])
