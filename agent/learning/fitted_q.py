"""Fitted Q evaluation (Le, Voloshin and Yue 2019): an agent's return, from others' play alone.

The agent's own Q-values are no estimate: they are shaped, clipped and conservative. So new ones
are fitted to the true rewards, by least squares on its last hidden layer and a random one. The
episodes must be ones that it never learned from, or its lucky guesses would count as skill.
"""

import math
from collections.abc import Iterator
from typing import NamedTuple

import numpy as np
import torch

from agent.exchange.experience import pieces
from agent.learning import policy
from agent.learning.batches import spread_over
from agent.memory import Replay
from agent.memory.returns import Returns
from agent.networks.layers import evaluating
from agent.networks.q_network import QNetwork

_MOST_STEPS = 100_000  # of held-out play, so that the features fit in RAM
_AT_ONCE = 256  # stacks in one pass of the network
_RANDOM_FEATURES, _SAMPLE = 256, 1024  # and the stacks from which they learn their scale
_RIDGES = 10.0 ** np.arange(-3, 7, 0.5)  # to choose from, in units of a feature's mean variance
_CAUTION = 1.4  # plain cross-validation overfits small samples (Kim and Gu 2004)
_PRECISION = 1e-3  # of the values. The fit stops once no more than this is left to change
_MOST_ROUNDS = 10_000
_FEWEST_STEPS, _LEAST_SHARE = 10, 0.02  # in which the data must agree with an action of the agent


class Estimate(NamedTuple):
    """The expected discounted returns of the agent and of the data, and how far to trust them."""

    agent: float
    data: float
    episodes: int
    single_steps: float  # the share of episodes that break off after a single step
    unsupported: float  # the share of states in which the agent's action is rare in the data


class _Episode(NamedTuple):
    """`features` and `chosen` have one more row than the others, for the last state."""

    features: np.ndarray
    chosen: np.ndarray  # by the agent
    action: np.ndarray  # in the data
    reward: np.ndarray
    discount: np.ndarray


class _RandomLayer:
    """Random features of a vector observation. The agent's own may miss what it has not learned."""

    def __init__(self, memory: Replay) -> None:
        sample = spread_over(memory, _SAMPLE).obs
        values = sample.reshape(len(sample), -1)
        size, random = values.shape[1], np.random.default_rng(0)
        spread = np.where(values.std(0) > 0, values.std(0), 1) * math.sqrt(size)
        self._weights = random.normal(size=(size, _RANDOM_FEATURES)) / spread[:, None]
        self._biases = random.normal(size=_RANDOM_FEATURES) - values.mean(0) @ self._weights

    def __call__(self, stacks: np.ndarray) -> np.ndarray:
        sums = stacks.reshape(len(stacks), -1) @ self._weights + self._biases
        return np.maximum(sums, 0).astype(np.float32)


def estimate(network: QNetwork, held_out: Replay, gamma: float) -> Estimate:
    """The mean discounted return from the starts of the episodes in `held_out`."""
    usual = held_out.returns
    held_out.returns = Returns(gamma, 1)
    try:
        with torch.no_grad(), evaluating(network):
            layer = None if held_out.dtype == np.uint8 else _RandomLayer(held_out)
            episodes = [_read(network, layer, held_out, ids) for ids in _episode_ids(held_out)]
    finally:
        held_out.returns = usual
    earned = [each.reward @ np.cumprod([1, *each.discount[:-1]]) for each in episodes]
    return Estimate(
        agent=float(_start_values(episodes, gamma).mean()),
        data=float(np.mean(earned)),
        episodes=len(episodes),
        single_steps=float(np.mean([len(e.action) == 1 and e.discount[0] > 0 for e in episodes])),
        unsupported=_unsupported(episodes),
    )


def _episode_ids(memory: Replay) -> Iterator[np.ndarray]:
    ids = memory.ids()  # an episode's last row starts no transition, so a gap follows it
    episodes = np.split(ids, np.flatnonzero(np.diff(ids) > 1) + 1)
    yield from episodes[:: math.ceil(len(ids) / _MOST_STEPS)]


def _read(
    network: QNetwork, layer: _RandomLayer | None, memory: Replay, ids: np.ndarray
) -> _Episode:
    parts, carry = [], None
    for piece in pieces(range(len(ids)), _AT_ONCE):
        batch = memory.get(ids[piece.start : piece.stop])
        stacks = batch.obs
        if piece.stop == len(ids):
            stacks = np.concatenate([stacks, batch.next_obs[-1:]])
        given = torch.from_numpy(stacks).to(network.device)
        features, q, carry = network.along_episode(given, carry)
        chosen = policy.masked(q, network.allowed(given)).argmax(1)
        read = features.numpy(force=True)
        if layer:
            read = np.hstack([read, layer(stacks)])
        parts.append((read, chosen, batch.action, batch.reward, batch.discount))
    return _Episode(*map(np.concatenate, zip(*parts, strict=True)))


class _Regression:
    """Ridge regression from the states in which one action was taken, to any targets.

    Generalised cross-validation chooses the ridge, so few or noisy steps give a flat fit.
    """

    def __init__(self, features: np.ndarray) -> None:
        self._mean = features.mean(0)
        centred = features - self._mean
        variances, axes = np.linalg.eigh(centred.T @ centred)
        ridges = _RIDGES * variances.mean() + 1e-9
        kept = variances > ridges[0] / 100  # along the other axes, no ridge would let it move
        self._to_basis = axes[:, kept] / np.sqrt(variances[kept])
        self._basis = centred @ self._to_basis  # whose columns are orthonormal
        self._shrinkage = variances[kept] / (variances[kept] + ridges[:, None])
        self._freedom = np.maximum(len(features) - _CAUTION * self._shrinkage.sum(1), 1e-9)

    def predict(self, targets: np.ndarray, features: np.ndarray) -> np.ndarray:
        centred = targets - targets.mean()
        along = centred @ self._basis
        errors = centred @ centred - (2 * self._shrinkage - self._shrinkage**2) @ along**2
        best = np.argmin(np.maximum(errors, 1e-12) / self._freedom**2)
        weights = self._to_basis @ (self._shrinkage[best] * along)
        return features @ weights + (targets.mean() - self._mean @ weights)


def _start_values(episodes: list[_Episode], gamma: float) -> np.ndarray:
    features, chosen, action, reward, discount = map(np.concatenate, zip(*episodes, strict=True))
    ends = np.cumsum([len(each.chosen) for each in episodes])
    before = np.delete(np.arange(len(chosen)), ends - 1)  # each step's state; the next follows it
    longest = max(len(each.action) for each in episodes)
    horizon = 1 / (1 - gamma) if gamma < 1 else longest
    rounds = math.ceil(horizon * -math.log(_PRECISION)) if gamma < 1 else longest
    # No policy can earn more or less. An action that the data never took gets the least.
    lowest, highest = horizon * min(reward.min(), 0), horizon * max(reward.max(), 0)
    fits = []
    for each in np.intersect1d(action, chosen):
        taken, asked = action == each, chosen == each
        regression = _Regression(features[before[taken]].astype(float))
        fits.append((regression, taken, asked, features[asked].astype(float)))
    values = np.where(np.isin(chosen, action), 0.0, lowest)
    for _ in range(min(rounds, _MOST_ROUNDS)):
        earlier, targets = values.copy(), reward + discount * values[before + 1]
        for regression, taken, asked, states in fits:
            values[asked] = regression.predict(targets[taken], states).clip(lowest, highest)
        if horizon * np.abs(values - earlier).max() <= _PRECISION * np.abs(values).max():
            break
    return values[[0, *ends[:-1]]]


def _unsupported(episodes: list[_Episode]) -> float:
    chosen = np.concatenate([each.chosen[:-1] for each in episodes])
    action = np.concatenate([each.action for each in episodes])
    asked = np.bincount(chosen)
    agreed = np.bincount(chosen[chosen == action], minlength=len(asked))
    is_rare = agreed < np.maximum(_FEWEST_STEPS, _LEAST_SHARE * asked)
    return float(asked[is_rare].sum() / len(chosen))
