"""What an update learns from: single transitions, demonstrations beside them, or runs of steps."""

import math
from typing import Any, NamedTuple

import numpy as np
import torch
from torch import Tensor

from agent import config
from agent.exchange.experience import CARRY
from agent.learning import losses
from agent.learning.objectives import LossOutput, Transitions
from agent.memory import Batch, Replay
from agent.memory.batch import Sequences
from agent.networks.q_network import Prediction, QNetwork

_LEAST_LEARNED = 1e-3  # as a share of a batch's steps, which may have none with a loss
_LARGEST_ERRORS_SHARE = 0.9  # of a run's priority. Its mean error has the rest
# An agent that hides in a moving scene repeats no frame. It shows by a pause of a minute of Atari,
# after as many steps with so many gains that the game cannot be one that pays rarely.
_LONG_PAUSE, _FREQUENT_GAINS = 1000, 10


class Stalling(NamedTuple):
    """What a step is charged if play goes nowhere.

    It does so if its frame is that of `after` steps before, with no reward since, or if frequent
    gains have stopped for long.
    """

    cost: float  # in the memory's own rewards
    after: int


class Runs(NamedTuple):
    """The runs of steps that a recurrent network's batch lies in."""

    ids: np.ndarray  # of each run's first transition
    stacks: np.ndarray  # (run, step, ...)
    carry: np.ndarray  # the stored state before each run
    now: np.ndarray  # each transition's place among all of the steps
    later: np.ndarray  # and that of its next observation
    learned: np.ndarray  # (run, step): whether the step has a loss


class Draw(NamedTuple):
    """A batch, with all that its loss and its new priorities need."""

    batch: Batch
    demonstrated: int = 0  # how many of its first transitions are demonstrations
    imitation: float = 0.0  # the weight of their margin loss
    runs: Runs | None = None


def spread_over(memory: Replay, most: int) -> Batch:
    """Evenly spaced transitions: no random draw, and no repeats to pass for evidence."""
    ids = memory.ids()
    return memory.get(ids[:: math.ceil(len(ids) / most)])


def transitions(
    memory: Replay, count: int, beta: float, stalling: Stalling, out: Batch | None = None
) -> Draw:
    """Single transitions, into the arrays of `out` if it is given."""
    batch = memory.sample(count, beta, out=out)
    if stalling.cost:
        is_idle = _has_paid_nothing(memory, batch.id, stalling) & (batch.reward <= 0)
        costs = _stalling_costs(memory, batch.id, batch.obs[:, -1], is_idle, stalling)
        batch.reward[:] -= costs * (1 - batch.discount)
    return Draw(batch)


def _has_paid_nothing(memory: Replay, ids: np.ndarray, stalling: Stalling) -> np.ndarray:
    return np.asarray(memory.steps_unrewarded(ids, stalling.after) == stalling.after)


def _stalling_costs(
    memory: Replay, ids: np.ndarray, frames: np.ndarray, is_idle: np.ndarray, stalling: Stalling
) -> np.ndarray:
    """For steps of any shape: the cost of those idle ones that are stalling.

    Stalling draws a state's value towards minus its cost, where it would be drawn to 0.
    A transition pays the share that its discount leaves, so an end pays all.
    """
    is_stalling = np.zeros(ids.shape, bool)
    earlier = memory.frames_of(ids[is_idle] - stalling.after * memory.envs)
    for place, frame in zip(map(tuple, np.argwhere(is_idle)), earlier, strict=True):
        is_stalling[place] = frame.tobytes() == frames[place].tobytes()
    is_moving = is_idle & ~is_stalling
    gains = memory.gains_before_pause(ids[is_moving], _LONG_PAUSE)
    is_stalling[is_moving] = gains >= _FREQUENT_GAINS
    return np.where(is_stalling, stalling.cost, 0).astype(np.float32)


def with_demonstrations(
    memory: Replay,
    demonstrations: Replay,
    settings: config.Train,
    beta: float,
    stalling: Stalling,
    updates: int,
) -> Draw:
    """Deep Q-learning from Demonstrations (Hester et al. 2018). They lead the batch.

    The margin loss fades, unlike the paper's, or it would hold the agent to its teacher's mistakes.
    """
    imitation, size = settings.imitation, settings.batch_size
    demonstrations.returns = memory.returns
    since = updates - imitation.updates
    count = max(round(size * imitation.share), 1) if since >= 0 else size
    strength = min(max(1 - since * settings.update_every / imitation.steps, 0), 1)
    parts = [demonstrations.sample(count, beta)]
    if count < size:
        parts.append(transitions(memory, size - count, beta, stalling).batch)
    return Draw(Batch(*map(np.concatenate, zip(*parts, strict=True))), count, strength)


def _n_step_returns(
    found: Sequences, length: int, horizon: int
) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """By run and step: the summed reward, the discount that is left, and where it ends."""
    reward = np.zeros((len(found.reward), length), np.float32)
    discount, later = np.ones_like(reward), np.arange(length)
    for ahead in (slice(at, at + length) for at in range(horizon)):
        reward += discount * found.reward[:, ahead]
        discount = discount * np.where(found.valid[:, ahead], found.discount[:, ahead], 1)
        later = later + found.valid[:, ahead]
    return reward, discount, later


def runs(memory: Replay, count: int, length: int, beta: float, stalling: Stalling) -> Draw:
    """About `count` transitions, in runs from their stored state (Kapturowski et al. 2019)."""
    horizon = memory.horizon
    starts = memory.sample(max(count // length, 1), beta)
    found = memory.sequences(starts.id, length + horizon)
    steps = np.arange(length)
    reward, discount, later = _n_step_returns(found, length, horizon)
    if stalling.cost:
        paid = found.reward[:, :length] != 0
        is_idle = _has_paid_nothing(memory, starts.id, stalling)[:, None] & (reward <= 0)
        earlier_rewards = paid.cumsum(1) - paid
        is_idle &= found.valid[:, :length] & (earlier_rewards == 0)
        ids = starts.id[:, None] + steps * memory.envs
        costs = _stalling_costs(memory, ids, found.obs[:, :length, -1], is_idle, stalling)
        reward -= costs * (1 - discount)

    # A stored state is stale, so a run's first quarter only refreshes it. Zero never is.
    carry, valid = starts.extras[CARRY].astype(np.float32), found.valid[:, :length]  # type: ignore[attr-defined]
    burn_in = np.where(carry.any(1, keepdims=True), length // 4, 0)
    learned = valid & (steps >= burn_in)
    weight = np.where(learned, starts.weight[:, None], 0) / max(learned.mean(), _LEAST_LEARNED)
    offsets = np.arange(len(carry))[:, None] * (length + horizon)
    now, later = ((offsets + np.where(valid, each, 0)).ravel() for each in (steps, later))
    stacks = found.obs.reshape(-1, *found.obs.shape[2:])
    batch = Batch(
        id=now,
        obs=stacks[now],
        action=found.action.ravel()[now],
        reward=reward.ravel(),
        discount=np.ravel(discount),
        next_obs=stacks[later],
        weight=weight.astype(np.float32).ravel(),
    )
    return Draw(batch, runs=Runs(starts.id, found.obs, carry, now, later, learned))


def loss(
    draw: Draw | None, online: QNetwork, target: QNetwork, batch: Transitions, margin: float
) -> LossOutput:
    """The objective on `batch`, which is that of `draw` as tensors, perhaps changed by the user."""
    if draw and draw.runs:
        fields = draw.runs.stacks, draw.runs.carry, draw.runs.now, draw.runs.later
        stacks, carry, now, later = (torch.from_numpy(each).to(online.device) for each in fields)
        with torch.no_grad():
            lagging = _Unrolled(target, stacks, carry)
        places = batch._replace(obs=now, next_obs=later)
        return online.objective(_Unrolled(online, stacks, carry), lagging, places)
    if not (draw and draw.imitation):
        return online.objective(online, target, batch)

    def imitate(q: Tensor, action: Tensor) -> Tensor:
        shown = torch.arange(len(q), device=q.device) < draw.demonstrated
        return torch.where(shown, draw.imitation * losses.large_margin(q, action, margin), 0)

    return online.objective(online, target, batch, imitate)


class _Unrolled:
    """A recurrent network after its pass over some runs. It is called with places in those runs."""

    def __init__(self, network: QNetwork, stacks: Tensor, carry: Tensor) -> None:
        self._network = network
        self._allowed = network.allowed(stacks.flatten(0, 1))
        self._recalled = network.unroll(stacks, carry)[0].flatten(0, 1)

    def __getattr__(self, name: str) -> Any:
        return getattr(self._network, name)

    def __call__(self, places: Tensor, shift: int = 0) -> Prediction:
        return self._network.read(self._recalled[places])

    def allowed(self, places: Tensor) -> Tensor | None:
        return None if self._allowed is None else self._allowed[places]


def update_priorities(
    draw: Draw, errors: np.ndarray, memory: Replay, demonstrations: Replay | None
) -> None:
    """Give each transition's error back to the memory that it came from."""
    if draw.runs:
        learned = draw.runs.learned
        errors = np.where(learned, errors.reshape(learned.shape), 0)
        mean = errors.sum(1) / np.maximum(learned.sum(1), 1)
        memory.update_priorities(
            draw.runs.ids, mean + _LARGEST_ERRORS_SHARE * (errors.max(1) - mean)
        )
        return
    ids, shown = draw.batch.id, draw.demonstrated
    if demonstrations and shown:
        demonstrations.update_priorities(ids[:shown], errors[:shown])
    memory.update_priorities(ids[shown:], errors[shown:])
