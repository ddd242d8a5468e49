"""Layers that have compiled loops, and running a list of them on shards of a batch.

Under PyTorch, neighbours of that kind become one step of autograd. Any other module may stand among
them, and runs as PyTorch runs it.
"""

from collections.abc import Callable, Iterable, Sequence
from itertools import groupby
from typing import Any, Generic, TypeGuard, TypeVar

import numpy as np
import torch
from torch import Tensor

from agent.core import tasks
from agent.core.tasks import Task

Arrays = Sequence[np.ndarray]
Given = TypeVar("Given")
Made = TypeVar("Made")
Kept = TypeVar("Kept")
# Samples. It is fixed, so that sums round alike on any number of threads. Each shard reads all the
# weights and writes a whole gradient, so smaller ones would cost a single core too much.
SHARD = 32


class Layer(Generic[Given, Made, Kept]):
    """A layer with two forms. Calling it gives PyTorch's, and `run` does the same on arrays."""

    compiles = True  # False for a shape that its loops cannot take
    reads = torch.float32

    def weights(self) -> Sequence[Tensor]:
        """What it learns, each with its axes in the order in which it lies in memory."""
        return ()

    def constants(self) -> Sequence[Tensor]:
        """Whatever else its loops read."""
        return ()

    def run(self, given: Given, arrays: Arrays) -> tuple[Made, Kept]:
        """The output, and what `run_backward` needs. `arrays` are the weights and the constants."""
        raise NotImplementedError

    def run_backward(
        self, kept: Kept, arrays: Arrays, grad: np.ndarray
    ) -> tuple[np.ndarray, Arrays]:
        """The gradients of the input and of the weights. It changes none of its arguments."""
        raise NotImplementedError


AnyLayer = Layer[Any, Any, Any]
Module = Callable[..., Tensor]  # one of PyTorch's, or a `Layer`


class Chain:
    """Compiled layers in a row. It shares their weights, and so follows any change in place.

    A pass keeps nothing in it, so several threads may make passes at once.
    """

    def __init__(self, layers: Iterable[AnyLayer]) -> None:
        self.weights: list[Tensor] = []
        self._steps: list[tuple[AnyLayer, Arrays]] = []
        for layer in layers:
            self.weights += (own := layer.weights())
            tensors = (*own, *layer.constants())
            self._steps.append((layer, [each.detach().contiguous().numpy() for each in tensors]))

    def forward(self, *given: np.ndarray) -> tuple[np.ndarray, list[object]]:
        """The outputs for one shard, and what `backward` needs."""
        value: Any = given if len(given) > 1 else given[0]
        trail = []
        for layer, arrays in self._steps:
            value, kept = layer.run(value, arrays)
            trail.append(kept)
        return value, trail

    def backward(self, trail: list[object], grad: np.ndarray) -> tuple[np.ndarray, Arrays]:
        """The gradients of that shard's input, and of each of `weights`."""
        found: list[np.ndarray] = []
        for (layer, arrays), kept in zip(self._steps[::-1], trail[::-1], strict=True):
            grad, own = layer.run_backward(kept, arrays, grad)
            found = [*own, *found]
        return grad, found


def shards(count: int) -> list[slice]:
    return [slice(start, start + SHARD) for start in range(0, max(count, 1), SHARD)]


def is_compiled(layer: object) -> TypeGuard[AnyLayer]:
    return isinstance(layer, Layer) and layer.compiles


def can_compile(given: Tensor, dtype: torch.dtype = torch.float32) -> bool:
    tracing = torch.jit.is_tracing()  # type: ignore[attr-defined, no-untyped-call]
    return given.is_cpu and given.dtype == dtype and not tracing


def run(layers: Iterable[Module], *given: Tensor) -> Tensor:
    """The output of these layers and modules. The first one gets every tensor in `given`."""
    for _, group in groupby(layers, is_compiled):
        members = list(group)
        compiled = [layer for layer in members if is_compiled(layer)]
        if compiled and can_compile(given[0], compiled[0].reads):
            chain = Chain(compiled)
            given = (_Compiled.apply(chain, given, given[0], *chain.weights),)  # type: ignore[no-untyped-call]
        else:
            for layer in members:
                given = (layer(*given),)
    return given[0]


def _joined(parts: Arrays) -> Tensor:
    return torch.from_numpy(np.concatenate(parts) if len(parts) > 1 else parts[0])


class _Compiled(torch.autograd.Function):
    @staticmethod
    def forward(ctx: Any, chain: Chain, given: Sequence[Tensor], *_: Tensor) -> Tensor:
        arrays = [each.numpy(force=True) for each in given]
        parts = ([each[shard] for each in arrays] for shard in shards(len(arrays[0])))
        passes = tasks.finish([Task(chain.forward, *part) for part in parts])
        ctx.chain = chain
        ctx.trails = [trail for _, trail in passes]
        return _joined([outputs for outputs, _ in passes])

    @staticmethod
    @torch.autograd.function.once_differentiable
    def backward(ctx: Any, grad: Tensor) -> tuple[Tensor | None, ...]:
        whole = grad.contiguous().numpy()
        parts = zip(ctx.trails, shards(len(whole)), strict=True)
        passes = tasks.finish([Task(ctx.chain.backward, trail, whole[at]) for trail, at in parts])
        to_input = _joined([each for each, _ in passes]) if ctx.needs_input_grad[2] else None
        by_weight = zip(*(weights for _, weights in passes), strict=True)
        sums = (torch.from_numpy(sum(others, first)) for first, *others in by_weight)
        return None, None, to_input, *sums
