"""An agent as an ONNX graph, from the environment's own observations to Q-values."""

import json
import warnings
from pathlib import Path
from typing import Any

import numpy as np
import torch
from torch import Tensor, nn
from torch.nn.utils import parametrize

from agent import config
from agent.checkpoint import build, onnx_screens, weights
from agent.checkpoint.snapshots import Snapshot
from agent.core import files, privacy
from agent.core.errors import UserError, describe, require_extra
from agent.envs import wrapper_state
from agent.envs.atari_env import AtariEnv
from agent.envs.layout import Framer, Layout
from agent.learning import policy
from agent.learning.actor import Actor
from agent.networks.encoders import Encoders
from agent.networks.q_network import QNetwork

_OPSET = 17
_TRIAL_STEPS = 12
_TOLERANCE = 0.03  # of the largest Q-value, since resized pixels may round differently


class _Graph(nn.Module):
    def __init__(self, network: QNetwork, layout: Layout, game: config.Game) -> None:
        super().__init__()
        self.network = network
        self.layout = layout
        self.stack = game.stack
        self.screen: onnx_screens.Viewed | onnx_screens.Resized | None = None
        if layout.view:
            self.screen = onnx_screens.Viewed(layout.view)
        elif layout.screens:
            self.screen = onnx_screens.Resized(layout.parts[0], game)
        self.steps = game.stack + (self.screen.look_back if self.screen else 0)

    def forward(self, observations: Tensor, *state: Tensor) -> tuple[Tensor, ...]:
        network, trunk = self.network, self.network.trunk
        if self.screen is None:
            features = trunk(observations.reshape(-1, self.stack, self.layout.size))
        elif isinstance(trunk, Encoders):
            features = trunk.screens[0](self.screen(observations))
        else:
            features = trunk(self.screen(observations))
        if not state:
            return (network.in_rewards(network.head(features)).reshape(-1, network.actions),)
        recalled, carry = network.recall(features, 1, *state)
        return network.in_rewards(network.read(recalled[:, 0])).reshape(-1, network.actions), carry


def _example(layout: Layout, stack: int) -> Tensor:
    part, alone = layout.parts[0], len(layout.parts) == 1 and not layout.mask
    if layout.screens and not alone:
        raise UserError("ONNX takes a screen alone, or no screen. Use a .zip for this agent.")
    if layout.screens:
        dtype = torch.uint8 if part.range == [0, 255] else torch.float32
        return torch.zeros(2, stack, *part.shape, dtype=dtype)
    shape = part.shape if alone and part.kind != "one_hot" and part.shape else [layout.size]
    return torch.zeros(2, stack, *shape)


def _trial(snapshot: Snapshot, example: Tensor) -> np.ndarray:
    """Observations in a row. They are made up, except on Atari, so that no one's code runs."""
    info, random = snapshot.info, np.random.default_rng(0)
    if info.kind == "atari" and info.takes_view:
        env = AtariEnv(build.env_spec(snapshot.settings, info))
        env.reset(seed=0)
        actions = random.integers(len(env.get_action_meanings()), size=100).tolist()
        screens = [env.step(action)[0] for action in actions]
        return np.array(screens[-_TRIAL_STEPS:])
    shape, dtype = (_TRIAL_STEPS, *example.shape[2:]), example.numpy().dtype
    low, high = info.layout.parts[0].range if info.layout.screens else (0, 1)
    return (low + (high - low) * random.integers(1, 256, size=shape) / 255).astype(dtype)


def _check(path: Path, snapshot: Snapshot, example: Tensor) -> None:
    import onnxruntime

    settings, layout, steps = snapshot.settings, snapshot.info.layout, example.shape[1]
    session = onnxruntime.InferenceSession(path.read_bytes(), providers=["CPUExecutionProvider"])
    framer = Framer(layout, settings.game.height, settings.game.width)
    network = weights.load_network(snapshot, "cpu")
    actor = Actor(policy.of(network), build.stacker(settings, snapshot.info, 1))
    observations, ours, carries = _trial(snapshot, example), [], []
    while len(observations) <= steps:
        observations = np.concatenate([observations] * 2)
    for at, each in enumerate(observations):
        frame = framer.frame(each, None, at == 0) if layout.screens else each.ravel()
        actor.see(frame[None], np.array([at == 0]))
        ours.append(actor.q_values()[0])
        carries.append(actor.used_carry[0])
    stacks = np.array([observations[at - steps : at] for at in range(steps, len(ours) + 1)])
    expected = np.array(ours[steps - 1 :])
    names = [each.name for each in session.get_inputs()]  # `state` is there only if it is used
    inputs = dict(zip(names, (stacks, np.array(carries[steps - 1 :])), strict=False))
    try:
        found = session.run(None, inputs)[0]
    except Exception as error:
        raise UserError(f"This network does not run as ONNX. {describe(error)}") from None
    allowed = _TOLERANCE * max(np.abs(expected).max(), float(network.reward_scale))
    if not (gap := np.abs(found - expected).max()) <= allowed:
        raise UserError(
            f"As ONNX, this agent's Q-values would be off by {gap:.3g}, so nothing was written. "
            "Use a .zip for it."
        )


def _listed(value: Any) -> Any:
    return value.tolist()


def export(snapshot: Snapshot, path: Path) -> None:
    require_extra("onnx", "ONNX export", "onnx", "onnxruntime")
    import onnx

    settings, info = snapshot.settings, snapshot.info
    graph = _Graph(weights.load_network(snapshot, "cpu"), info.layout, settings.game).eval()
    for layer in [each for each in graph.modules() if parametrize.is_parametrized(each, "weight")]:
        parametrize.remove_parametrizations(layer, "weight")  # ONNX cannot hold a spectral norm
    name = "screens" if info.kind == "atari" else "observations"
    example = _example(info.layout, graph.steps)
    state, inputs, outputs = [], [name], ["q"]
    if graph.network.carry_size:
        state.append(torch.zeros(2, graph.network.carry_size))
        inputs.append("state")
        outputs.append("next_state")
    with files.whole_file(path) as scratch, warnings.catch_warnings(action="ignore"):
        try:
            torch.onnx.export(
                graph,
                (example, *state),
                str(scratch),
                input_names=inputs,
                output_names=outputs,
                dynamic_axes={each: {0: "batch"} for each in (*inputs, *outputs)},
                opset_version=_OPSET,
                dynamo=False,
            )
        except RuntimeError as error:
            raise UserError(f"This network cannot be written as ONNX. {describe(error)}") from None
        model = onnx.load(str(scratch), format="protobuf")
        model.graph.output[0].type.tensor_type.shape.dim[1].dim_value = len(info.actions)
        about = {"format_version": "1", "env": info.name, "actions": json.dumps(info.actions)}
        if info.choices.values != list(range(len(info.actions))):
            values = [info.choices.value(action) for action in range(len(info.actions))]
            about["action_values"] = json.dumps(values, default=_listed)
        if info.statistics:
            about["wrapper_statistics"] = json.dumps(
                wrapper_state.unpack(info.statistics), default=_listed
            )
        about["wrappers"] = json.dumps([*map(privacy.shareable_call, settings.wrappers)])
        onnx.helper.set_model_props(model, about)
        onnx.save(model, str(scratch), format="protobuf")
        _check(scratch, snapshot, example)
