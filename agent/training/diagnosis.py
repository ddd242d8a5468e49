"""Signs that a run is not learning, each with its likely cause and what to try."""

import math
from collections.abc import Sequence
from statistics import fmean, variance

import numpy as np

from agent import config
from agent.config.composition import shipped_recipe
from agent.envs import scores
from agent.envs.spec import EnvInfo
from agent.memory import Replay
from agent.training.evaluation import Episode

TIPS = "docs/tips.md has more."
_FAIR_TRIAL, _LONG_TRIAL = 0.1, 0.5  # shares of the recipe's steps. Before them it is early days
_MOST_TRIAL_STEPS = 1_000_000
_STALLED_STEPS = 1000
_OVERESTIMATE = 3  # times the largest possible return, which a sound run's Q-values stay below
_FAST_RATE = 5  # times the recipe's learning rate, past which it is the first suspect
_LEAST_EPISODES = 3  # of random play, to have a mean and its spread


class Diagnosis:
    """Each method gives the text of a warning, or None if it sees no such sign."""

    def __init__(self, settings: config.Train, info: EnvInfo) -> None:
        self._settings = settings
        self._info = info
        usual = shipped_recipe(settings.recipe or "quick", info.kind)
        self._usual_lr = usual["lr"]
        self._usual_steps = min(usual["steps"] or usual["updates"], _MOST_TRIAL_STEPS)
        self._largest_reward = 0.0

    def diverged(self, mean_q: float, memory: Replay, step: int) -> str | None:
        horizon = 1 / max(1 - memory.gamma, 1 / max(step, 1))
        bounded = memory.clip_rewards and not memory.soft_clip
        if abs(mean_q) > self._most_value(horizon) and not bounded:
            rewards = (memory.column(env, memory.time_steps).reward for env in range(memory.envs))
            self._largest_reward = max(
                self._largest_reward, *(np.abs(each).max(initial=0) for each in rewards)
            )
        if not abs(mean_q) > self._most_value(horizon):
            return None
        return (
            f"the Q-values diverge: their mean is {mean_q:.3g}, far more than the rewards can add "
            f"up to. {self._fast_rate() or 'Try a lower lr or gamma, or a larger target_every.'}"
        )

    def unrewarded(self, rewarded: bool, step: int, ended: bool) -> str | None:
        may_be_unpaid = ended and not self._info.is_emulated  # games all pay
        due = self._settings.warmup + 1 if may_be_unpaid else 2 * _FAIR_TRIAL * self._usual_steps
        if rewarded or step < due:
            return None
        return (
            f"there was no reward in {step:,} steps, so there is nothing to learn from. Check that "
            "the environment pays one. If it is only rare, show the way with demonstrations=, or "
            f"explore further with epsilon.hold=100 and a larger epsilon.steps. {TIPS}"
        )

    def stuck(self, episodes: Sequence[Episode], step: int) -> str | None:
        count = sum(each.met_limit and each.unrewarded >= _STALLED_STEPS for each in episodes)
        if step < _FAIR_TRIAL * self._usual_steps or 2 * count <= len(episodes):
            return None
        return (
            f"the agent is stuck: in {count} of {len(episodes)} episodes it waited for the limit "
            "and earned nothing. It may not have found the action that goes on, or waiting may "
            f"cost less than playing. Watch it with eval, and try more steps. {TIPS}"
        )

    def no_better(self, last: Sequence[float], warm_up: Sequence[float], step: int) -> str | None:
        """The episodes of the warm-up stand for random play, where no figure is published."""
        published = scores.reference_scores(self._info.name)
        if (
            not last
            or not (published or len(warm_up) >= _LEAST_EPISODES)
            or step < _FAIR_TRIAL * self._usual_steps
        ):
            return None
        chance, samples = (published[0], [last]) if published else (fmean(warm_up), [last, warm_up])
        noise = 2 * math.sqrt(sum(variance(each) / len(each) for each in samples if len(each) > 1))
        lead, fast = fmean(last) - chance, self._fast_rate()
        if fast:  # a likely cause is known, so the lead must be a clear one
            is_failing = lead <= noise
        else:
            is_failing = lead < -noise or (lead <= 0 and step >= _LONG_TRIAL * self._usual_steps)
        if not is_failing:
            return None
        cause = fast or f"It may need more steps, or may not see what matters. {TIPS}"
        words = "below" if lead < 0 else "no better than"
        return f"the score of {fmean(last):,.1f} is {words} random play's {chance:,.1f}. {cause}"

    def _most_value(self, horizon: float) -> float:
        return _OVERESTIMATE * (self._largest_reward + 1) * horizon

    def _fast_rate(self) -> str:
        if (lr := self._settings.lr) <= _FAST_RATE * self._usual_lr:
            return ""
        return f"The likely cause is the high learning rate, lr={lr:g}. Try lr={self._usual_lr:g}."
