"""The one training loop: environments -> memory -> learner -> priorities back."""

import time
from collections import defaultdict, deque
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import asdict, dataclass
from typing import Protocol

import numpy as np

from agent import config
from agent.core.randomness import Stream
from agent.core.state import State
from agent.envs.emulator import RESTART, TimeStep
from agent.envs.vector import VectorEnv
from agent.learning import policy
from agent.learning.actor import Actor, stateless
from agent.learning.batches import spread_over
from agent.learning.learner import Learner
from agent.learning.policy import Explorer
from agent.memory import Replay
from agent.training.running_means import RunningMeans

_ENOUGH_EVENTS = 5  # steps that differ from the rest, after which exploration may be cut back
_RECENT_EPISODES = 20  # whose mean score the progress line shows
_ROUNDING = 1e-9  # thirds of an update must add up to a whole one
_CALIBRATION_FRAMES, _CALIBRATION_PIXELS = 4096, 8 << 20


class LoopHooks(Protocol):
    """What the loop calls between its steps."""

    def before_step(self) -> bool:
        """Log, evaluate and save, if due. False ends the loop."""

    def after_step(self, episodes: list[State]) -> None: ...
    def budget_spent(self) -> float: ...


@dataclass
class Counters:
    """How far a run has come. A snapshot holds them."""

    step: int = 0
    episodes: int = 0
    playing: bool = False
    learning_since: int | None = None
    updates_owed: float = 0.0
    usual_reward: float | None = None
    events: int = 0  # steps with another reward than the usual one, or that ended a return
    searched_until: int = 0


class Trainer:
    """Plays, stores and learns in turn. With no `envs`, each step is one update and no play."""

    def __init__(
        self, settings: config.Train, envs: VectorEnv | None, memory: Replay, learner: Learner
    ) -> None:
        self.settings = settings
        self.envs = envs
        self.memory = memory
        self.learner = learner
        self.counters = Counters()
        self.recent_scores: deque[float] = deque(maxlen=_RECENT_EPISODES)
        self.seconds_in: dict[str, float] = defaultdict(float)
        random = np.random.default_rng([settings.seed, Stream.POLICY])
        self._explorer = Explorer(settings.envs, settings.epsilon.hold, random)
        recurrent = learner.actor.carry_size
        self._actor = Actor(
            policy.of(learner.actor) if recurrent else stateless(learner.q_values), memory
        )
        self._actions: np.ndarray | None = None  # of a step that has begun, and may yet fail
        self.script = np.zeros(0, int)  # the first environment's next actions, from the survey
        self.metrics = RunningMeans()

    def run(self, hooks: LoopHooks) -> None:
        """Take turns until the hooks say to stop."""
        while hooks.before_step():
            episodes = []
            if self.rehearsing:
                self._anneal(0)
                self._update()
            elif self.envs:
                episodes = self._play_and_learn(self.envs, hooks.budget_spent())
            else:
                self._learn_offline(hooks.budget_spent())
            hooks.after_step(episodes)

    def _play_and_learn(self, envs: VectorEnv, budget_spent: float) -> list[State]:
        """One step in each environment, and the updates that it earns. Gives the ended episodes."""
        counters = self.counters
        if self._actions is None:
            with self.timing("acting"):
                self._actions = self._choose_actions()
                if len(self.script) and counters.playing:
                    self._actions[0] = self.script[0]
                    self.script = self.script[1:]
            self._earn_updates()
        envs.send(self._actions)  # the workers step while this process learns
        self._anneal(budget_spent)
        while counters.updates_owed >= 1 - _ROUNDING and len(self.memory):
            self._update()
            counters.updates_owed -= 1
        with self.timing("emulator"):
            time_step = envs.collect()
        if counters.playing:  # the first screens come with no step
            counters.step += envs.count
        with self.timing("storing"):
            episodes = self._store(self._actions, time_step)
        self._actions = None
        return episodes

    def _learn_offline(self, budget_spent: float) -> None:
        if len(self.memory):
            if self.counters.learning_since is None:
                self._begin_learning()
            self._anneal(budget_spent)
            self._update()
        self.counters.step += 1

    @property
    def rehearsing(self) -> bool:
        """Whether it still learns from its demonstrations alone, before any play."""
        return (
            bool(self.settings.demonstrations)
            and self.learner.updates < self.settings.imitation.updates
        )

    def calibrate(self, seen: Replay) -> None:
        fitting = _CALIBRATION_PIXELS // seen.fields.stored_frame.size
        self.learner.calibrate(spread_over(seen, max(min(_CALIBRATION_FRAMES, fitting), 2)))

    def _anneal(self, budget_spent: float) -> None:
        settings, schedule = self.settings, self.settings.schedule
        now = self.steps_learning, budget_spent
        self.learner.lr_schedule = lambda lr: schedule.lr.value(lr, *now)
        self.memory.gamma = schedule.gamma.value(settings.gamma, *now)
        self.memory.horizon = round(schedule.n_step.value(settings.n_step, *now))

    def _update(self) -> None:
        with self.timing("update"):
            self.metrics.add(self.learner.learn(self.memory, self.beta))

    def _choose_actions(self) -> np.ndarray:
        count, network = self.settings.envs, self.learner.online
        if not self.counters.playing:
            return np.full(count, RESTART)
        epsilon = self.epsilon
        if epsilon < 1 or network.masked or network.carry_size:
            return self._explorer.choose(self._actor.q_values(), epsilon, self.searching)
        if self._explorer.holds:
            return self._explorer.choose(
                np.zeros((count, network.actions)), epsilon, self.searching
            )
        return self._explorer.random.integers(network.actions, size=count)

    def _earn_updates(self) -> None:
        counters, memory, settings = self.counters, self.memory, self.settings
        if not counters.playing:
            return
        if counters.learning_since is None:
            is_warm = len(memory) >= settings.warmup or memory.full
            if not (is_warm and len(memory)):
                return
            self._begin_learning()
        counters.updates_owed += settings.envs / settings.update_every

    def _begin_learning(self) -> None:
        self.counters.learning_since = self.counters.step
        if not self.settings.demonstrations:  # which have calibrated the network already
            self.calibrate(self.memory)

    def _store(self, actions: np.ndarray, step: TimeStep) -> list[State]:
        """Returns the episodes that ended."""
        clock = np.full(len(actions), self.counters.step)
        notes = np.array([clock, step.episode, step.score, step.lives]).T
        self._actor.see(step.frame, step.first, actions, step.reward, step.terminal, notes)
        self.learner.rewards.observe(step.reward)
        self.counters.playing = True
        if self.searching and not step.first.all():
            self._count_events(step.reward[~step.first], step.terminal[~step.first])
        ended = [
            {"score": float(step.score[env]), "length": int(step.length[env]), "emulator": env}
            for env in np.flatnonzero(step.over).tolist()
        ]
        self._explorer.left[step.over] = 0
        self.counters.episodes += len(ended)
        self.recent_scores.extend(episode["score"] for episode in ended)
        return ended

    def _count_events(self, rewards: np.ndarray, terminals: np.ndarray) -> None:
        counters = self.counters
        if counters.usual_reward is None:
            counters.usual_reward = float(rewards[0])
        counters.events += int((terminals | (rewards != counters.usual_reward)).sum())
        counters.searched_until = counters.step

    @property
    def searching(self) -> bool:
        """While every step pays the same there is nothing to learn, so exploration goes on."""
        return self._explorer.holds and self.counters.events < _ENOUGH_EVENTS

    @property
    def steps_learning(self) -> int:
        since = self.counters.learning_since
        return 0 if since is None else self.counters.step - since

    @property
    def epsilon(self) -> float:
        return self.settings.epsilon.at(
            min(self.steps_learning, self.counters.step - self.counters.searched_until)
        )

    @property
    def beta(self) -> float:
        return self.settings.beta.at(self.steps_learning)

    @contextmanager
    def timing(self, part: str) -> Iterator[None]:
        start = time.perf_counter()
        yield
        self.seconds_in[part] += time.perf_counter() - start

    def get_state(self) -> State:
        return {
            "counters": asdict(self.counters),
            "sums": self.metrics.sums,
            "recent_scores": list(self.recent_scores),
            "random": self._explorer.random.bit_generator.state,
            "held": np.stack([self._explorer.held, self._explorer.left]),
            "actions": self._actions,
            "script": self.script,
            "carry": np.stack([self._actor.carry, self._actor.used_carry]),
            "learner": self.learner.get_state(),
            "emulators": self.envs.get_state() if self.envs else [],
        }

    def set_state(self, state: State) -> int:
        """Returns how many environments could not be put back into their episode."""
        self.counters = Counters(**state["counters"])
        self.metrics = RunningMeans(state["sums"])
        self.recent_scores.extend(state["recent_scores"])
        self._explorer.random.bit_generator.state = state["random"]
        self._explorer.held, self._explorer.left = state["held"]
        self._actions = state["actions"]
        self._actor.carry, self._actor.used_carry = state["carry"]
        self.script = state["script"]
        self.learner.set_state(state["learner"])
        return self.envs.set_state(state["emulators"]) if self.envs else 0
