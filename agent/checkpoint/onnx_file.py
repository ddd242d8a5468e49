"""An agent as an ONNX graph, from the environment's own observations to Q-values."""

import importlib.util
import json
import math
import warnings
from pathlib import Path

import cv2
import numpy as np
import torch
from torch import Tensor, nn
from torch.nn.utils import parametrize

from agent import config
from agent.checkpoint import weights
from agent.checkpoint.snapshots import Snapshot
from agent.core import files
from agent.core.errors import UserError, describe
from agent.envs.layout import LUMA, Layout, Part
from agent.networks.encoders import Encoders
from agent.networks.q_network import QNetwork

_OPSET = 17


def _area_resize(inputs: int, outputs: int) -> Tensor:
    """OpenCV's resize along one axis, as a matrix shaped (outputs, inputs)."""
    identity = np.eye(inputs, dtype=np.float32)
    return torch.from_numpy(cv2.resize(identity, (inputs, outputs), interpolation=cv2.INTER_AREA))


class _Screen(nn.Module):
    """`Part.as_planes`, for (batch, stack, *shape)."""

    def __init__(self, part: Part, game: config.Game) -> None:
        super().__init__()
        self.part, self.luma = part, torch.from_numpy(LUMA).float()
        self.rows = _area_resize(part.sides[0], game.height)
        self.columns = _area_resize(part.sides[1], game.width).T

    def forward(self, screens: Tensor) -> Tensor:
        part, stack = self.part, int(screens.shape[1])
        before, after = math.prod(part.shape[: part.axis]), math.prod(part.shape[part.axis + 2 :])
        shown = screens.float().reshape(-1, stack, before, *part.sides, after)
        cells = shown.permute(0, 1, 3, 4, 2, 5).flatten(4)
        cells = cells.permute(0, 1, 4, 2, 3)  # ONNX Runtime is slow on a short last axis
        if part.grey and cells.shape[2] > 1:
            cells = (cells[:, :, :3] * self.luma[:, None, None]).sum(2, keepdim=True)
        low, high = part.range
        planes = ((cells - low) * (255 / (high - low))).round().clamp(0, 255)
        return (self.rows @ planes @ self.columns).round().flatten(1, 2)


class _Graph(nn.Module):
    def __init__(self, network: QNetwork, layout: Layout, game: config.Game) -> None:
        super().__init__()
        self.network, self.layout, self.stack = network, layout, game.stack
        self.screen = _Screen(layout.parts[0], game) if layout.screens else None

    def forward(self, observations: Tensor) -> Tensor:
        network, trunk = self.network, self.network.trunk
        if self.screen is None:
            features = trunk(observations.reshape(-1, self.stack, self.layout.size))
        elif isinstance(trunk, Encoders):
            features = trunk.screens[0](self.screen(observations))
        else:
            features = trunk(self.screen(observations))
        q = network.objective.expectation(network.head(features).outputs) * network.reward_scale
        return q.reshape(-1, network.actions)


def _example(layout: Layout, stack: int) -> Tensor:
    part, alone = layout.parts[0], len(layout.parts) == 1 and not layout.mask
    if layout.screens and not alone:
        raise UserError("ONNX takes a screen alone, or no screen. Use a .zip for this agent.")
    if layout.screens:
        dtype = torch.uint8 if part.range == [0, 255] else torch.float32
        return torch.zeros(2, stack, *part.shape, dtype=dtype)
    shape = part.shape if alone and part.kind != "one_hot" and part.shape else [layout.size]
    return torch.zeros(2, stack, *shape)


def export(snapshot: Snapshot, path: Path) -> None:
    if not importlib.util.find_spec("onnx"):
        raise UserError('ONNX export needs an extra: pip install ".[onnx]", or scripts/setup onnx')
    import onnx

    settings, info = snapshot.settings, snapshot.info
    graph = _Graph(weights.load_network(snapshot, "cpu"), info.layout, settings.game).eval()
    for layer in [each for each in graph.modules() if parametrize.is_parametrized(each, "weight")]:
        parametrize.remove_parametrizations(layer, "weight")  # ONNX cannot hold a spectral norm
    name = "screens" if info.kind == "atari" else "observations"
    example = _example(info.layout, settings.game.stack)
    with files.whole_file(path) as scratch, warnings.catch_warnings(action="ignore"):
        try:
            torch.onnx.export(
                graph,
                (example,),
                str(scratch),
                input_names=[name],
                output_names=["q"],
                dynamic_axes={name: {0: "batch"}, "q": {0: "batch"}},
                opset_version=_OPSET,
                dynamo=False,
            )
        except RuntimeError as error:
            raise UserError(f"This network cannot be written as ONNX. {describe(error)}") from None
        model = onnx.load(str(scratch), format="protobuf")
        model.graph.output[0].type.tensor_type.shape.dim[1].dim_value = len(info.actions)
        about = {"format_version": "1", "env": info.name, "actions": json.dumps(info.actions)}
        onnx.helper.set_model_props(model, about | {"wrappers": json.dumps(settings.wrappers)})
        onnx.save(model, str(scratch), format="protobuf")
