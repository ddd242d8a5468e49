"""Choosing a device, its random state, and the tuned way to run an update on CUDA."""

import copy
import gc
import logging
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from typing import NamedTuple, TypeVar

import cv2
import numpy as np
import torch
from torch import Tensor

from agent.core import machine, randomness, tasks
from agent.core.errors import UserError
from agent.core.state import State
from agent.learning.objectives import LossOutput, Transitions
from agent.memory import Batch

log = logging.getLogger(__name__)
CPU = torch.device("cpu")
_OUTPUT_TOLERANCE = 0.05  # which leaves room for TF32 and bfloat16
# Of the whole change. Adam magnifies the rounding of small gradients. No step at all is off by 1.
_CHANGE_TOLERANCE = 0.5
Module = TypeVar("Module", bound=torch.nn.Module)


class Trial(NamedTuple):
    """What a few steps of real work gave on one device."""

    outputs: np.ndarray
    weight_change: np.ndarray = np.zeros(0)

    def fault_beside(self, on_cpu: "Trial") -> str | None:
        if not np.allclose(self.outputs, on_cpu.outputs, _OUTPUT_TOLERANCE, _OUTPUT_TOLERANCE):
            return "its result is not the CPU's"
        gap = np.linalg.norm(self.weight_change - on_cpu.weight_change)
        if not gap <= _CHANGE_TOLERANCE * np.linalg.norm(on_cpu.weight_change):
            return "it does not change the weights as the CPU does"
        return None


def choose_device(name: str, trial: Callable[[torch.device], Trial]) -> torch.device:
    """A GPU must give the CPU's result in `trial`: being counted does not show that it works."""
    if name == "cpu" or (name == "auto" and not torch.cuda.is_available()):
        return CPU
    device = torch.device("cuda" if name == "auto" else name)
    if not torch.get_device_module(device).is_available():
        raise UserError(
            f"device={name}: PyTorch {torch.__version__} finds no such GPU here. Use device=cpu, "
            "or install a build for your GPU from pytorch.org."
        )
    expected = trial(CPU)
    try:
        fault = trial(device).fault_beside(expected)
    except Exception as error:
        fault = str(error).strip().partition("\n")[0] or type(error).__name__
    if not fault:
        return device
    if name != "auto":
        raise UserError(f"device={name} failed a trial: {fault}. Use device=cpu.")
    log.warning("Warning: the GPU failed a trial (%s), so the CPU is used.", fault)
    return CPU


@contextmanager
def configured(threads: int, by_torch: bool = False) -> Iterator[None]:
    """The process-wide settings that a run needs. The caller gets its own back.

    The `threads` take shards of a fixed size, unless they are PyTorch's own, `by_torch`.
    """
    cudnn, smallest = torch.backends.cudnn, torch.tensor(1e-30, dtype=torch.float32, device=CPU)
    flushed = not smallest * 1e-10
    before = torch.get_num_threads(), cv2.getNumThreads(), torch.get_default_dtype()
    modes = cudnn.deterministic, cudnn.benchmark
    machine.keep_freed_memory()
    torch.set_num_threads(threads if by_torch else 1)
    helping = tasks.helping(0 if by_torch else threads - 1, lambda: torch.set_flush_denormal(True))
    cv2.setNumThreads(0)  # frames are too small to gain, and a run must keep to its cores
    torch.set_default_dtype(torch.float32)
    torch.set_flush_denormal(True)  # Adam's decaying averages reach them, and they are slow
    cudnn.deterministic = True
    cudnn.benchmark = False
    try:
        with keeping_random_state(), torch.enable_grad(), helping:
            yield
    finally:
        torch.set_num_threads(before[0])
        cv2.setNumThreads(before[1])
        torch.set_default_dtype(before[2])
        torch.set_flush_denormal(flushed)
        cudnn.deterministic, cudnn.benchmark = modes


@contextmanager
def keeping_random_state() -> Iterator[None]:
    in_use = [torch.cuda.current_device()] if torch.cuda.is_initialized() else []
    with torch.random.fork_rng(devices=in_use), randomness.keeping_global():
        yield


def place(network: torch.nn.Module, device: torch.device) -> None:
    network.to(device)
    if device.type == "cpu":
        return
    # The CPU's layers keep their weights in other orders, which MPS's convolutions ignore.
    for weight in network.parameters():
        weight.data = weight.data.contiguous()
    for module in network.modules():
        if isinstance(module, torch.nn.RNNBase):
            module.flatten_parameters()


def copy_to(network: Module, device: torch.device) -> Module:
    place(twin := copy.deepcopy(network), device)
    return twin


def get_random_state(device: torch.device) -> State:
    state = {"cpu": torch.get_rng_state().numpy()}
    if device.type != "cpu":
        state[device.type] = torch.get_device_module(device).get_rng_state().numpy()
    return state


def set_random_state(device: torch.device, state: State) -> None:
    torch.set_rng_state(torch.from_numpy(state["cpu"]))
    if device.type != "cpu" and device.type in state:
        torch.get_device_module(device).set_rng_state(torch.from_numpy(state[device.type]))


def as_transitions(batch: Batch, device: torch.device) -> Transitions:
    return Transitions(*(torch.from_numpy(field).to(device) for field in batch[1:]))


class CudaUpdate:
    """Runs `update` on fixed device buffers, fed from pinned memory, and replayed as a graph."""

    def __init__(
        self,
        update: Callable[[Transitions], LossOutput],
        changed: Callable[[], list[Tensor]] | None,
    ) -> None:
        """`changed` lists every tensor that an update writes to. Without it there is no graph."""
        self._update = update
        self._changed = changed
        self._graph: torch.cuda.CUDAGraph | None = None
        self.batch: Batch | None = None  # sample into this to spare a copy

    def __call__(self, batch: Batch) -> LossOutput:
        if self.batch is None:
            self._pinned = [torch.from_numpy(field).pin_memory() for field in batch[1:]]
            self._inputs = Transitions(*(field.cuda() for field in self._pinned))
            self.batch = Batch(batch.id, *(field.numpy() for field in self._pinned))
            if self._changed:
                self._capture(self._changed())
        if batch is not self.batch:
            for target, field in zip(self.batch[1:], batch[1:], strict=True):
                np.copyto(target, field)
        for on_device, pinned in zip(self._inputs, self._pinned, strict=True):
            on_device.copy_(pinned, non_blocking=True)
        if self._graph is None:
            return self._update(self._inputs)
        self._graph.replay()
        return self._result

    def _capture(self, changed: list[Tensor]) -> None:
        gc.collect()  # an earlier graph that is destroyed during this capture would fail it
        # Capture needs real updates first. They are undone, or a resumed run would have extra ones.
        before = [tensor.detach().clone() for tensor in changed]
        random_state = torch.cuda.get_rng_state()
        side = torch.cuda.Stream()
        side.wait_stream(torch.cuda.current_stream())
        with torch.cuda.stream(side):
            for _ in range(3):
                self._update(self._inputs)
        torch.cuda.current_stream().wait_stream(side)
        self._graph = torch.cuda.CUDAGraph()
        with torch.cuda.graph(self._graph, stream=side):
            self._result = self._update(self._inputs)
        with torch.no_grad():
            for tensor, value in zip(changed, before, strict=True):
                tensor.copy_(value)
        torch.cuda.set_rng_state(random_state)
