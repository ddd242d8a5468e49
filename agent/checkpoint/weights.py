"""A network from settings, and its weights to and from safetensors."""

import numpy as np
import safetensors.torch
import torch

from agent import config
from agent.checkpoint import build
from agent.checkpoint.snapshots import Snapshot
from agent.core.errors import UserError
from agent.envs.spec import EnvInfo
from agent.learning import devices, policy
from agent.learning.objectives import make_objective
from agent.networks.q_network import QNetwork


def make_network(settings: config.Train, info: EnvInfo) -> QNetwork:
    return QNetwork(info.layout, len(info.actions), settings, make_objective(settings.loss))


def to_bytes(network: QNetwork) -> bytes:
    tensors = network.state_dict().items()
    return safetensors.torch.save({n: t.cpu().float().contiguous().clone() for n, t in tensors})


def fill(network: QNetwork, weights: bytes, source: object) -> None:
    try:
        network.load_state_dict(safetensors.torch.load(weights))
    except (RuntimeError, safetensors.SafetensorError) as error:
        reason = " ".join(str(error).split())
        raise UserError(f"The weights in {source} do not fit. {reason}") from None


def load_network(snapshot: Snapshot, device: str) -> QNetwork:
    settings, info = snapshot.settings, snapshot.info
    with devices.keeping_random_state():  # the caller's random numbers are not ours to use
        network = make_network(settings, info).eval()
    fill(network, snapshot.weights, snapshot.folder)
    stacks = np.stack([build.blank_frame(settings, info)] * settings.game.stack)[None]

    def trial(candidate: torch.device) -> devices.Trial:
        return devices.Trial(policy.q_values(devices.copy_to(network, candidate), stacks))

    devices.place(network, devices.choose_device(device, trial))
    return network
