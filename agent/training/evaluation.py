"""Whole episodes on environments of their own, with no learning."""

import functools
from collections import deque
from collections.abc import Callable, Sequence
from contextlib import nullcontext
from dataclasses import dataclass, field

import numpy as np

from agent import config
from agent.checkpoint import build
from agent.config.keys import Values
from agent.core.waiting import waiting
from agent.envs.emulator import IDLE, RESTART, TimeStep
from agent.envs.spec import EnvInfo
from agent.envs.vector import VectorEnv
from agent.envs.view.preprocessor import Preprocessor
from agent.graphics.frame_info import FrameInfo
from agent.learning import policy
from agent.learning.actor import Actor
from agent.networks.layers import evaluating
from agent.networks.q_network import QNetwork
from agent.training import standstill, watchdog
from agent.training.standstill import Standstill

SIDE_BY_SIDE = 5  # episode i is always played on environment i % SIDE_BY_SIDE


@dataclass(slots=True)
class Episode:
    """One evaluation episode, as far as it has been played."""

    score: float = 0.0
    length: int = 0
    finished: bool = False
    met_limit: bool = False  # ALE's 108,000 frames, or the environment's own time limit
    cut: bool = False  # by the user's `patience`, or by a limit below ALE's
    steps: deque[tuple[int, TimeStep]] | None = None  # each with the action before it
    passed_over: int = 0  # steps of a standstill, which were not played
    unrewarded: int = 0  # steps since the last reward
    standstill: Standstill = field(default_factory=Standstill)
    _seen: set[int] = field(default_factory=set)
    _stale: int = 0  # steps in a row with no reward and no new frame

    def record(self, step: TimeStep, patience: int, limit: int, limit_cuts: bool) -> None:
        """Take in one step. `limit_cuts` says that the user set the `limit` below the usual one."""
        length = int(step.length) + self.passed_over
        self.unrewarded = 0 if step.reward else self.unrewarded + length - self.length
        self.score = float(step.score)
        self.length = length
        if patience:
            picture = hash(step.frame.tobytes())
            self._stale = self._stale + 1 if picture in self._seen and not step.reward else 0
            self._seen.add(picture)
        if step.over and step.terminal:  # the game's own end
            self.finished = True
        elif step.over or length >= limit:
            self.finished = True
            self.cut = limit_cuts and length == limit
            self.met_limit = not self.cut
        elif patience and self._stale >= patience:
            self.finished = self.cut = True
        if self.finished:
            self._seen.clear()


def tally(episodes: Sequence[Episode]) -> dict[str, int]:
    """`cut_short` counts both kinds of episode that did not end by themselves."""
    cut, met_limit = sum(each.cut for each in episodes), sum(each.met_limit for each in episodes)
    return {"cut_short": cut + met_limit, "cut": cut, "met_limit": met_limit}


def caveats(finished: Sequence[Episode], info: EnvInfo) -> str:
    """The words that go beside a score. A task's own time limit is a rule, and gets none."""
    counts = tally(finished)
    notes = []
    if cut := counts["cut"]:
        notes.append(f"{cut} of {len(finished)} episodes were cut short by your settings")
    if counts["met_limit"] and not info.limit:
        if info.kind == "atari":
            notes.append(f"{counts['met_limit']} of {len(finished)} episodes met the frame limit")
        elif endless := sum(e.met_limit and e.length >= build.LONGEST_EPISODE for e in finished):
            notes.append(f"{endless} of {len(finished)} episodes did not end, and were stopped")
    return "; ".join(notes)


@dataclass
class Evaluation:
    """The scores depend on the network, `settings`, `episodes` and `seed` alone."""

    network: QNetwork
    settings: config.Train
    info: EnvInfo
    episodes: int
    seed: Sequence[int]
    workers: int = 0
    cluster: str | None = None
    keep_steps_of: int = 0  # the first so many episodes
    viewer: Callable[[FrameInfo], bool] | None = None  # returns False to quit
    interrupted: Callable[[], bool] = lambda: False
    overdue: Callable[[], bool] = lambda: False  # whether an environment that hangs is given up

    def play(self) -> list[Episode]:
        episodes = [Episode() for _ in range(self.episodes)]
        for episode in episodes[: self.keep_steps_of]:
            episode.steps = deque()
        spec, count = build.env_spec(self.settings, self.info), min(SIDE_BY_SIDE, self.episodes)

        def how_far() -> str:
            done, steps = sum(e.finished for e in episodes), sum(e.length for e in episodes)
            return f"{done} of {len(episodes)} episodes, {steps:,} steps"

        with (
            nullcontext() if self.viewer else waiting("Evaluating", how_far),
            evaluating(self.network),
            VectorEnv(
                spec, count, self.seed, self.workers, bool(self.viewer), self.cluster
            ) as envs,
            watchdog.watching(envs, spec.name, lambda: self.interrupted() or self.overdue()),
        ):
            self._play(envs, episodes)
        return episodes

    def _play(self, envs: VectorEnv, episodes: list[Episode]) -> None:
        rules, count, game = self.settings.eval, envs.count, self.settings.game
        limit = build.env_spec(self.settings, self.info).max_steps
        limit_cuts = (game.max_steps or np.inf) < build.usual_limit(self.settings, self.info)
        actor = Actor(policy.of(self.network), build.stacker(self.settings, self.info, count))
        randoms = [np.random.default_rng([*self.seed, env, 0, 1]) for env in range(count)]
        numbers = list(range(count))  # the episode that each environment is at
        actions = np.full(count, RESTART)
        while not self.interrupted() and (unfinished := [n for n in numbers if n < len(episodes)]):
            # A viewer sees one episode at a time. The batch keeps its shape, and so its arithmetic.
            playing = [min(unfinished)] if self.viewer else unfinished
            envs.send(np.where([number in playing for number in numbers], actions, IDLE))
            steps = envs.collect()
            actor.see(steps.frame, steps.first)
            q, stacks = actor.q_values(), actor.stacks
            for number in playing:
                env, episode = number % count, episodes[number]
                step = TimeStep(*(column[env] for column in steps))
                episode.record(step, rules.patience, limit, limit_cuts)
                if episode.steps is not None:
                    episode.steps.append(
                        (int(actions[env]), step._replace(frame=step.frame.copy()))
                    )
                    self._keep_to_pool_size(episodes)
                watched = step.screen and not (rules.patience or self.network.carry_size)
                if watched and episode.standstill.holds(int(step.screen), int(actions[env])):
                    left = limit - episode.length - 1
                    episode.passed_over += standstill.pass_over(
                        q[[env]], rules.epsilon, randoms[env], max(left, 0)
                    )
                actions[env] = policy.epsilon_greedy(q[[env]], rules.epsilon, randoms[env])[0]
                if self.viewer and not self.viewer(
                    FrameInfo(
                        renders=envs.renders[env],
                        stack=stacks[env],
                        q=q[env],
                        action=int(actions[env]),
                        score=episode.score,
                        lives=int(step.lives),
                        episode=number,
                        saliency=self._saliency(stacks[env], envs.renders[env]),
                    )
                ):
                    return
                if episode.finished:
                    numbers[env], actions[env] = number + count, RESTART

    def _keep_to_pool_size(self, episodes: list[Episode]) -> None:
        """The pool takes the episodes in order and keeps their last steps, so no others wait."""
        kept = [episode.steps for episode in episodes[: self.keep_steps_of] if episode.steps]
        if sum(map(len, kept)) > self.settings.eval.pool:
            kept[0].popleft()

    def _saliency(
        self, stack: np.ndarray, screens: list[np.ndarray]
    ) -> Callable[[], np.ndarray] | None:
        layout, heat = self.info.layout, functools.partial(policy.saliency, self.network, stack)
        if (view := layout.view) and list(screens[-1].shape[:2]) == view.screen:
            return lambda: Preprocessor(view).spread(heat(), screens[-1])
        if not layout.is_one_screen:
            return None
        return lambda: heat().reshape(layout.planes, -1, stack.shape[-1]).max(0)

    def protocol(self) -> Values:
        """The settings that applied, which are all that makes two evaluations comparable."""
        settings, game = self.settings, self.settings.game
        rules: Values = {"episodes": self.episodes, "epsilon": settings.eval.epsilon}
        optional: Values = {"sticky": settings.sticky, "patience": settings.eval.patience}
        usual = build.usual_limit(settings, self.info)
        limit = min(game.max_steps or usual, usual) if self.info.limit else game.max_steps or usual
        if self.info.kind == "atari":
            rules |= {"sticky": settings.sticky, "noops": game.noops}
            optional |= game.model_dump(include={"mode", "difficulty", "full_action_space"})
        rules["max_steps"] = limit
        return rules | {name: value for name, value in optional.items() if value}
