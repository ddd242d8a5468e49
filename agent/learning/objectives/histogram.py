"""HL-Gauss: regression as classification, over bins in symlog space (Farebrother et al. 2024)."""

import math

import numpy as np
import torch
from torch import Tensor

from agent import config
from agent.core.jit import vectorized
from agent.learning import losses
from agent.learning.objectives.base import LARGEST_GAP, Backup, LossOutput
from agent.learning.objectives.categorical import Categorical
from agent.networks.compiled import chain
from agent.networks.compiled.chain import Arrays

f32 = np.float32


@vectorized
def _softmax_powers(logits: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Each row less its largest, and e to that power. The library's exp is not vectorised."""
    lowered, powers = np.empty_like(logits), np.empty(logits.size, f32)
    for row in range(len(logits)):
        largest = logits[row, 0]
        for atom in range(logits.shape[1]):
            largest = max(largest, logits[row, atom])
        for atom in range(logits.shape[1]):
            lowered[row, atom] = logits[row, atom] - largest
    flat = lowered.reshape(-1)
    for at in range(len(flat)):  # a short series, and six squarings
        y = max(flat[at], f32(-30)) * f32(1 / 64)
        power = f32(1 / 720) + y * f32(1 / 5040)
        for coefficient in (f32(1 / 120), f32(1 / 24), f32(1 / 6), f32(1 / 2), f32(1), f32(1)):
            power = coefficient + y * power
        for _ in range(6):
            power *= power
        powers[at] = power
    return lowered, powers.reshape(logits.shape)


@vectorized
def _loss_and_gradient(
    logits: np.ndarray, targets: np.ndarray, edges: np.ndarray, sigma_in_bins: float
) -> tuple[np.ndarray, np.ndarray]:
    lowered, powers = _softmax_powers(logits)
    grad = powers  # each power is read once more, and its gradient then takes its place
    atoms = logits.shape[1]
    loss = np.zeros(len(logits), f32)
    below = np.empty(atoms + 1, f32)  # the Gaussian's mass up to each edge, from -1 to 1
    for row in range(len(logits)):
        centre = math.copysign(math.log1p(abs(targets[row])), targets[row])
        centre = min(max(centre, edges[0]), edges[-1])
        total = powers[row].sum()
        for edge in range(atoms + 1):
            distance = (edges[edge] - centre) / (sigma_in_bins * (edges[1] - edges[0]) * 2**0.5)
            below[edge] = math.erf(distance) if abs(distance) < 4 else math.copysign(1, distance)
        loss[row] = math.log(total)
        for atom in range(atoms):
            wanted = (below[atom + 1] - below[atom]) / (below[atoms] - below[0])
            loss[row] -= wanted * lowered[row, atom]
            grad[row, atom] = powers[row, atom] / total - wanted
    return loss, grad


class _Loss(chain.Layer[Arrays, np.ndarray, np.ndarray]):
    def __init__(self, edges: Tensor) -> None:
        self._edges = edges

    def __call__(self, logits: Tensor, targets: Tensor) -> Tensor:
        return losses.cross_entropy(logits, losses.gaussian_histogram(targets, self._edges))

    def run(self, given: Arrays, arrays: Arrays) -> tuple[np.ndarray, np.ndarray]:
        return _loss_and_gradient(given[0], given[1], self._edges.numpy(), losses.SIGMA_IN_BINS)

    def run_backward(
        self, kept: np.ndarray, arrays: Arrays, grad: np.ndarray
    ) -> tuple[np.ndarray, Arrays]:
        return kept * grad[:, None], ()


@vectorized
def expectations(outputs: np.ndarray, support: np.ndarray) -> np.ndarray:
    """Q-values, shaped (batch, action), from logits shaped (batch, action, bin)."""
    _, powers = _softmax_powers(outputs.reshape(-1, len(support)))
    q = np.empty(len(powers), f32)
    for row in range(len(powers)):
        total = weighted = f32(0)
        for atom in range(len(support)):
            total += powers[row, atom]
            weighted += powers[row, atom] * support[atom]
        q[row] = weighted / total
    return q.reshape(outputs.shape[:2])


@vectorized
def backup_and_loss(
    outputs: np.ndarray,
    action: np.ndarray,
    bootstrapped: np.ndarray,
    weight: np.ndarray,
    action_gap: float,
    support: np.ndarray,
    edges: np.ndarray,
    sigma_in_bins: float,
) -> tuple[np.ndarray, np.ndarray, np.ndarray, np.ndarray]:
    """`Objective.backup` and `Histogram.loss` in one loop, with no autograd.

    `bootstrapped` is each sample's reward plus its discounted best next value. Returns each one's
    Q-value, target and loss, and the gradient of the weighted sum of losses by `outputs`.
    """
    count, _, atoms = outputs.shape
    all_q = expectations(outputs, support)
    q, target = np.empty(count, f32), np.empty(count, f32)
    predicted = np.empty((count, atoms), f32)
    for row in range(count):
        q[row] = all_q[row, action[row]]
        target[row] = bootstrapped[row] - action_gap * min(all_q[row].max() - q[row], LARGEST_GAP)
        for atom in range(atoms):
            predicted[row, atom] = outputs[row, action[row], atom]
    loss, taken_grad = _loss_and_gradient(predicted, target, edges, sigma_in_bins)
    grad = np.zeros_like(outputs)
    for row in range(count):
        for atom in range(atoms):
            grad[row, action[row], atom] = weight[row] * taken_grad[row, atom]
    return q, target, loss, grad


class Histogram(Categorical):
    """A probability for each bin, fitted to a Gaussian around the target."""

    edges: Tensor

    def __init__(self, settings: config.Loss) -> None:
        super().__init__(settings)
        low, high = losses.symlog(torch.tensor([settings.low, settings.high])).tolist()
        self.register_buffer(
            "edges", torch.linspace(low, high, settings.atoms + 1), persistent=False
        )
        centres = (self.edges[1:] + self.edges[:-1]) / 2
        self.support = centres.sign() * centres.abs().expm1()

    def expectation(self, outputs: Tensor) -> Tensor:
        if torch.is_grad_enabled() or not chain.can_compile(outputs):
            return super().expectation(outputs)
        logits = np.ascontiguousarray(outputs.numpy(force=True))
        return torch.from_numpy(expectations(logits, self.support.numpy()))

    def loss(self, backup: Backup) -> LossOutput:
        return LossOutput(
            chain.run([_Loss(self.edges)], backup.predicted, backup.target),
            priority=(backup.target - backup.q).abs(),
            metrics=self.range_metrics(backup),
        )
