import numpy as np
import pytest
import torch

from agent.config.composition import names_in
from agent.learning import devices, optimizers
from agent.memory import Replay
from agent.planning.start import make_plan
from agent.training import learner_setup
from helpers import CARTPOLE, make_learner, make_network

needs_cuda = pytest.mark.skipif(not torch.cuda.is_available(), reason="needs a CUDA GPU")


def batches(count, shape=(84, 84), dtype=np.uint8, stack=4):
    memory, random = Replay(50, shape, dtype, stack=stack), np.random.default_rng(0)
    for _ in range(50):
        memory.add(random.integers(256, size=(1, *shape)).astype(dtype), [1], [1], [0], [0])
    return [memory.sample(8) for _ in range(count)]


@pytest.mark.parametrize("recipe", names_in("recipe"))
def test_every_recipes_update_runs_on_the_meta_device(recipe):
    """It refuses stray CPU tensors and reads from the device, as a CUDA graph does."""
    shape = (1, 5) if recipe in ("vector", "board") else (4, 84, 84)
    (batch,) = batches(1, shape[1:], np.float32 if len(shape) == 2 else np.uint8, shape[0])
    learner = make_learner(recipe, {}, shape, "meta")
    output = learner.step(devices.as_transitions(batch, learner.device))
    results = [output.loss, output.priority, *output.metrics.values()]
    assert {(each.device.type, each.dtype) for each in results} == {("meta", torch.float32)}
    assert all(each.grad.is_meta for each in learner.online.parameters())


@pytest.mark.parametrize("kind", ["adam", "rmsprop"])
def test_a_gpus_step_follows_a_learning_rate_in_a_tensor(kind):
    """As a CUDA graph needs it. PyTorch's own operations run on the CPU too."""

    def descend(rate):
        weight = torch.tensor([3.0, 4.0])
        optimizer = optimizers.BUILT_IN[kind]([weight], lr=rate(0.0), eps=1e-3, weight_decay=0.1)
        for lr in (0.1, 0.01):
            optimizer.param_groups[0]["lr"] = rate(lr)
            optimizer._decay()
            optimizer._apply([weight.clone()])
        return weight

    torch.testing.assert_close(descend(torch.tensor), descend(float))


def test_the_default_keeps_its_cuda_graph_while_its_learning_rate_falls():
    learner = make_learner("quick", {}, (4, 84, 84), "meta")
    assert learner.settings.schedule.lr.changes and learner._cuda_update()._changed
    learner._set_rates()
    assert learner.optimizer.lr.is_meta


@pytest.fixture(params=["no kernel image", "its result is not the CPU's"])
def bad_gpu(request, monkeypatch):
    real = learner_setup.trial_update

    def trial(plan, device):
        if device.type == "cuda" and "kernel" in request.param:
            raise RuntimeError("CUDA error: no kernel image is available\nand much more")
        outputs, change = real(plan, devices.CPU)
        return devices.Trial(outputs + (device.type == "cuda"), change)

    monkeypatch.setattr(torch.cuda, "is_available", lambda: True)
    monkeypatch.setattr(learner_setup, "trial_update", trial)
    return request.param


def test_auto_leaves_a_failing_gpu_for_the_cpu_and_says_why(cli, refused, bad_gpu):
    outcome = cli("train", *CARTPOLE, "device=auto", "steps=200")
    assert bad_gpu in outcome.err and "on cpu" in outcome.err and outcome.out["updates"]
    assert bad_gpu in refused("train", *CARTPOLE, "device=cuda")


@pytest.mark.parametrize("recipe", ["nature", "rainbow"])
def test_a_device_that_does_not_learn_fails_its_trial(monkeypatch, recipe):
    plan = make_plan({"env": "Pong", "recipe": recipe, "memory.capacity": 100, "warmup": 9})
    right, step = learner_setup.trial_update(plan, devices.CPU), optimizers.Moments.step
    assert learner_setup.trial_update(plan, devices.CPU).fault_beside(right) is None

    def uphill(self):
        for weight in self.parameters:
            if weight.grad is not None:
                weight.grad.neg_()
        step(self)

    for broken in (lambda self: None, uphill):
        monkeypatch.setattr(optimizers.Moments, "step", broken)
        assert "the weights" in learner_setup.trial_update(plan, devices.CPU).fault_beside(right)


@pytest.mark.parametrize("recipe", ["quick", "nature"])
def test_weights_are_contiguous_off_the_cpu(recipe):
    learner = make_learner(recipe, {}, (4, 84, 84), "meta")
    for network in (learner.online, learner.target, learner.ema):
        assert all(each.is_contiguous() for each in network.parameters())


def test_a_recurrent_layer_stays_in_the_mode_that_cudnn_differentiates():
    network, _ = make_network((1, 5), recipe="vector", network={"recurrent": True})
    assert network.eval().core.training and not network.hidden.training


@needs_cuda
@pytest.mark.parametrize("recipe", ["quick", "nature", "rainbow", "btr"])
@pytest.mark.parametrize("bf16", [False, True])
def test_a_cuda_graph_learns_like_plain_cuda(recipe, bf16):
    results = []
    for graph in (False, True):
        changes = {"cuda.graph": graph, "cuda.bf16": bf16}
        learner = make_learner(recipe, changes, (4, 84, 84), "cuda")
        results.append([learner.update(batch).metrics["loss"] for batch in batches(5)])
    assert results[1] == pytest.approx(results[0], rel=0.02)


@needs_cuda
def test_a_run_saved_on_a_gpu_resumes_on_a_cpu(cli):
    cli("train", "env=CartPole-v1", "steps=1600", "eval.every=0", "device=cuda", "run=run")
    assert cli("train", "resume=run", "steps=2000", "device=cpu").out["updates"] > 100
