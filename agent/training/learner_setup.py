"""A plan's learner, on a device that has passed a trial, with its share of the cores."""

import numpy as np
import torch

from agent.checkpoint import build, weights
from agent.core import machine, randomness
from agent.envs import names
from agent.learning import devices
from agent.learning.learner import Learner, make_learner
from agent.memory import Batch
from agent.networks.compiled import chain
from agent.networks.layers import evaluating
from agent.networks.motion import Motion
from agent.networks.q_network import QNetwork
from agent.planning.plan import Plan

_TRIAL_BATCH = 4
_MOST_TORCH_THREADS = 16  # a batch of 32 has no work for more
_SMALL_BATCH = 512  # whose backward pass is not worth measuring
_STACK_COPIES = 10  # a sample has two stacks, each as bytes and as floats


def choose_device(plan: Plan) -> torch.device:
    return devices.choose_device(plan.settings.device, lambda device: trial_update(plan, device))


def trial_update(plan: Plan, device: torch.device) -> devices.Trial:
    """Two real updates, without the noise that differs between devices."""
    settings, random = plan.settings, np.random.default_rng(0)
    blank = build.blank_frame(settings, plan.info)
    stacks = random.integers(2, size=(_TRIAL_BATCH, settings.game.stack, *blank.shape))
    stacks, ones = stacks.astype(blank.dtype), np.ones(_TRIAL_BATCH, np.float32)
    zeros = np.zeros(_TRIAL_BATCH, np.int64)
    batch = Batch(zeros, stacks, zeros, ones, ones / 2, stacks[::-1].copy(), ones)
    with devices.keeping_random_state():
        torch.default_generator.manual_seed(0)
        learner = Learner(weights.make_network(settings, plan.info).eval(), settings, device)
        before = _all_weights(learner.online)
        priorities = np.concatenate([learner.update(batch).priorities for _ in range(2)])
        return devices.Trial(priorities, _all_weights(learner.online) - before)


def _all_weights(network: QNetwork) -> np.ndarray:
    return np.concatenate([each.numpy(force=True).ravel() for each in network.parameters()])


def choose_threads(plan: Plan, cores: int, device: torch.device) -> int:
    """The threads that the update runs on."""
    settings = plan.settings
    if settings.threads:
        return settings.threads
    if device.type != "cpu" or settings.network.trunk in ("mlp", "board"):
        return 1
    if not settings.uses_torch_threads:  # one for each shard, and one for the targets
        return min(cores, len(chain.shards(settings.batch_size)) + 1)
    if plan.resume and (before := plan.resume.manifest["launch"])["device"] == device.type:
        return int(before["threads"])
    return min(cores - cores // 4, _MOST_TORCH_THREADS)


def make(plan: Plan, device: torch.device) -> Learner:
    settings = plan.settings
    torch.manual_seed(settings.seed)
    randomness.seed_global(settings.seed)
    network = weights.make_network(settings, plan.info)
    if device.type == "cpu":
        _check_batch_fits(plan, network)
    if plan.init:
        weights.fill(network, plan.init.weights, plan.init.folder)
        old, new = plan.init.info, plan.info
        if not names.same_game(old.name, new.name) or old.layout.view != new.layout.view:
            for module in network.modules():
                if isinstance(module, Motion):
                    module.calibrated.fill_(False)  # these frames have another background
    return make_learner(network, settings, device)


def _check_batch_fits(plan: Plan, network: QNetwork) -> None:
    settings, blank = plan.settings, build.blank_frame(plan.settings, plan.info)
    stack = np.stack([blank] * settings.game.stack)[None]
    kept: list[int] = []  # what the backward pass needs of one sample, less the weights
    weight_places = {each.data_ptr() for each in network.parameters()}

    def count(tensor: torch.Tensor) -> torch.Tensor:
        if tensor.data_ptr() not in weight_places:
            kept.append(tensor.nbytes)
        return tensor

    if settings.batch_size > _SMALL_BATCH:
        with (
            devices.keeping_random_state(),
            torch.autograd.graph.saved_tensors_hooks(count, lambda t: t),
            evaluating(network),
        ):
            network(torch.from_numpy(stack))
    per_sample = 2 * sum(kept) + _STACK_COPIES * stack.nbytes  # what is kept gets a gradient too
    machine.require_ram(settings.batch_size * per_sample, f"batch_size={settings.batch_size}", "it")
