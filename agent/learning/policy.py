"""Acting: Q-values for stacks, epsilon-greedy choice, and where on the screen a choice rests."""

import functools

import cv2
import numpy as np
import torch

from agent.learning.actor import Policy, stateless
from agent.networks.q_network import QNetwork

_LONGEST_HOLD = 100_000
# Of the power law of the held actions' lengths. While it searches, long ones are more common.
_USUAL_EXPONENT, _SEARCH_EXPONENT = 2.0, 1.0
_BLURS_ACROSS = 28  # the blur's deviation is this part of a frame's width: 3 pixels of 84


def q_values(network: QNetwork, stacks: np.ndarray) -> np.ndarray:
    """An action that the environment does not allow has minus infinity."""
    with torch.no_grad():
        given = torch.from_numpy(stacks).to(network.device)
        return masked(network.q_values(given), network.allowed(given))


def masked(q: torch.Tensor, allowed: torch.Tensor | None) -> np.ndarray:
    return (q if allowed is None else q.masked_fill(~allowed, -np.inf)).cpu().numpy()


def of(network: QNetwork) -> Policy:
    @torch.no_grad()
    def step(stacks: np.ndarray, carry: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        given, before = (torch.from_numpy(each).to(network.device) for each in (stacks, carry))
        recalled, after = network.unroll(given[:, None], before)
        q = network.in_rewards(network.read(recalled[:, 0]))
        return masked(q, network.allowed(given)), after.cpu().numpy()

    if network.carry_size:
        return Policy(step, network.carry_size)
    return stateless(functools.partial(q_values, network))


def epsilon_greedy(q: np.ndarray, epsilon: float, random: np.random.Generator) -> np.ndarray:
    explores = random.random(len(q)) < epsilon
    return np.where(explores, random_actions(q, random), q.argmax(1))


def random_actions(q: np.ndarray, random: np.random.Generator) -> np.ndarray:
    """Uniform over the actions that are allowed."""
    if not np.isneginf(q).any():
        return random.integers(q.shape[1], size=len(q))
    return np.where(np.isneginf(q), -1, random.random(q.shape)).argmax(1)


class Explorer:
    """Epsilon-greedy, with random actions held for random lengths (Dabney et al. 2021).

    A walk of single random steps stays near its start. Held ones reach far, whatever the task.
    """

    def __init__(self, envs: int, hold: int, random: np.random.Generator) -> None:
        self.random = random
        self.held, self.left = np.zeros((2, envs), np.int64)
        self._lengths = np.arange(1, min(hold, _LONGEST_HOLD) + 1)
        self._usual_chances = self._power_law(_USUAL_EXPONENT)
        self._search_chances = self._power_law(_SEARCH_EXPONENT)
        self.holds = hold > 1

    def _power_law(self, exponent: float) -> np.ndarray:
        weights = self._lengths**-exponent
        return np.asarray(weights / weights.sum())

    def choose(self, q: np.ndarray, epsilon: float, searching: bool) -> np.ndarray:
        if not self.holds:
            return epsilon_greedy(q, epsilon, self.random)
        # Fewer and longer excursions, so that epsilon stays the share of random steps.
        chances = self._search_chances if searching else self._usual_chances
        chance = epsilon / (float(chances @ self._lengths) * (1 - epsilon) + epsilon)
        self.left[np.isneginf(q[np.arange(len(q)), self.held])] = 0
        starts = (self.left == 0) & (self.random.random(len(q)) < chance)
        lengths = 1 + chances.cumsum()[:-1].searchsorted(self.random.random(len(q)))
        self.held = np.where(starts, random_actions(q, self.random), self.held)
        self.left = np.where(starts, lengths, self.left)
        actions = np.where(self.left > 0, self.held, q.argmax(1))
        self.left = np.maximum(self.left - 1, 0)
        return actions


def saliency(network: QNetwork, stack: np.ndarray) -> np.ndarray:
    """From 0 to 1 per pixel: how much blurring it would change the best action's lead and value.

    This is the first-order estimate of the blur test of Greydanus et al. 2018.
    """
    pixels = torch.from_numpy(stack[None]).to(network.device).float().requires_grad_()
    q = network.q_values(pixels)
    (gradient,) = torch.autograd.grad(2 * q.max() - q.mean(), pixels)
    sigma = stack.shape[-1] / _BLURS_ACROSS
    frames = stack.astype(np.float32)
    detail = frames - np.stack([cv2.GaussianBlur(frame, (0, 0), sigma) for frame in frames])
    heat = cv2.GaussianBlur(np.abs(gradient[0].cpu().numpy() * detail).sum(0), (0, 0), sigma / 2)
    return heat / max(float(heat.max()), 1e-12)
