"""The losses, as pure functions. Each returns one loss per sample."""

import math

import torch
from torch import Tensor
from torch.nn import functional

SIGMA_IN_BINS = 0.75


def symlog(values: Tensor) -> Tensor:
    return values.sign() * values.abs().log1p()


def weighted_mean(losses: Tensor, weights: Tensor) -> Tensor:
    return losses.dot(weights) / len(losses)


def huber(predicted: Tensor, target: Tensor) -> Tensor:
    """DQN's squared error, with its gradient clipped to 1 (Mnih et al. 2015)."""
    return functional.huber_loss(predicted, target, reduction="none")


def cross_entropy(logits: Tensor, probabilities: Tensor) -> Tensor:
    """How badly `logits` predict the `probabilities`, which sum to 1 along the last axis."""
    return -(probabilities * logits.log_softmax(-1)).sum(-1)


def gaussian_histogram(target: Tensor, edges: Tensor) -> Tensor:
    """HL-Gauss: a scalar target spread over the bins around it (Farebrother et al. 2024)."""
    centre = symlog(target).clamp(edges[0], edges[-1])
    sigma = SIGMA_IN_BINS * (edges[1] - edges[0])
    below = torch.erf((edges - centre[:, None]) / (sigma * math.sqrt(2)))
    return below.diff() / (below[:, -1:] - below[:, :1])


def project(values: Tensor, probabilities: Tensor, atoms: Tensor) -> Tensor:
    """C51's projection of a distribution over `values` onto `atoms` (Bellemare et al. 2017, eq. 7).

    Written as a product, it needs no case for a value exactly on an atom, and no scatter, whose
    order of addition varies on a GPU.
    """
    distance = (values.clamp(atoms[0], atoms[-1])[:, :, None] - atoms).abs()
    shares = (1 - distance / (atoms[1] - atoms[0])).clamp(min=0)
    return (probabilities[:, None] @ shares).squeeze(1)


def quantile_huber(predicted: Tensor, fractions: Tensor, target: Tensor) -> Tensor:
    """IQN's loss: summed over predicted quantiles, averaged over targets (Dabney et al. 2018)."""
    predicted, target = torch.broadcast_tensors(predicted[:, :, None], target[:, None, :])
    asymmetry = (fractions[:, :, None] - (target < predicted).float()).abs()
    return (asymmetry * huber(predicted, target)).mean(2).sum(1)


def munchausen(
    q: Tensor, action: Tensor, next_q: Tensor, tau: float, alpha: float
) -> tuple[Tensor, Tensor, Tensor]:
    """The reward bonus, the next policy and its entropy bonus (Vieillard et al. 2020)."""
    chosen = (q / tau).log_softmax(1).gather(1, action[:, None]).squeeze(1)
    log_policy = (next_q / tau).log_softmax(1)
    policy = log_policy.exp()
    return alpha * (tau * chosen).clamp(min=-1), policy, -tau * (policy * log_policy).sum(1)


def large_margin(q: Tensor, action: Tensor, margin: float) -> Tensor:
    """How far the teacher's action is from leading by `margin` (Hester et al. 2018)."""
    others = action[:, None] != torch.arange(q.shape[1], device=q.device)
    return (q + margin * others).amax(1) - q.gather(1, action[:, None]).squeeze(1)


def conservative(q: Tensor, action: Tensor) -> Tensor:
    """CQL's penalty on the values of actions that the data does not show (Kumar et al. 2020)."""
    return q.logsumexp(1) - q.gather(1, action[:, None]).squeeze(1)
