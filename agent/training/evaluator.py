"""How good the agent of a run is now: by playing, or by an estimate where there is no `env`."""

import logging
from collections.abc import Callable
from statistics import fmean

from agent import config
from agent.checkpoint import metrics
from agent.core.randomness import Stream
from agent.core.waiting import waiting
from agent.exchange.experience import Experience
from agent.exchange.held_out import ONE_IN
from agent.learning import fitted_q
from agent.training import evaluation
from agent.training.saving import Saver
from agent.training.trainer import Trainer

log = logging.getLogger(__name__)
_MOST_SINGLE_STEPS = 0.5  # of the held-out episodes. With more, the data is out of order
_FEWEST_EPISODES = 20  # held out, for an estimate that luck does not rule
_MOST_UNSUPPORTED = 0.1  # the share of states in which the agent's action may be a rare one


class Evaluator:
    """Evaluates the trainer's averaged network, keeps the best, and fills the validation pool."""

    def __init__(
        self,
        settings: config.Train,
        trainer: Trainer,
        experience: Experience,
        saver: Saver,
        workers: int,
    ) -> None:
        self._settings = settings
        self._trainer = trainer
        self._pool = experience.validation
        self._saver = saver
        self._workers = workers
        self.final_episodes: list[evaluation.Episode] = []
        self.estimate: dict[str, float] | None = None

    def play(
        self,
        final: bool,
        for_pool: range,
        interrupted: Callable[[], bool],
        overdue: Callable[[], bool],
    ) -> metrics.Record | None:
        """The evaluation's record, or None if it was interrupted.

        `for_pool` counts the episodes that go into the validation pool, over the whole run.
        """
        settings, step = self._settings, self._trainer.counters.step
        wanted = settings.eval.final_episodes if final else settings.eval.episodes
        playing = evaluation.Evaluation(
            self._trainer.learner.ema,
            settings,
            self._saver.info(),
            episodes=max(wanted, len(for_pool)),
            seed=[settings.seed, Stream.EVALUATION_IN_TRAINING, step],
            workers=self._workers,
            cluster=settings.cluster,
            keep_steps_of=len(for_pool),
            interrupted=interrupted,
            overdue=overdue,
        )
        with self._trainer.timing("evaluation"):
            episodes = playing.play()
        if not all(episode.finished for episode in episodes):
            return None
        for number, episode in zip(for_pool, episodes, strict=False):
            self._add_to_pool(episode, number + 1)
        episodes = episodes[:wanted]
        if final:
            self.final_episodes = episodes
        scores, counts = [each.score for each in episodes], evaluation.tally(episodes)
        protocol = playing.protocol() | {"episodes": wanted}
        result = {"mean": fmean(scores), "scores": scores, "protocol": protocol, **counts}
        if not metrics.was_cut(result):
            self._saver.keep_if_best(result)
        text = f"mean {fmean(scores):.1f} of {wanted} episodes"
        if caveats := evaluation.caveats(episodes, playing.info):
            text += f" ({caveats})"
        log.info("Evaluation at step %s: %s.", f"{step:,}", text)
        return result

    def _add_to_pool(self, episode: evaluation.Episode, number: int) -> None:
        for action, step in episode.steps or ():
            notes = [self._trainer.counters.step, number, float(step.score), float(step.lives)]
            self._pool.add(
                step.frame[None], [action], [step.reward], [step.first], [step.terminal], notes
            )
        self._pool.end_games()

    def estimate_return(self) -> dict[str, float] | None:
        """The discounted returns of the agent and of the data, from the held-out episodes."""
        if not len(self._pool):
            log.warning("Warning: there is no estimate, since that needs %d episodes.", ONE_IN)
            return None
        gamma = self._trainer.memory.gamma
        with self._trainer.timing("evaluation"), waiting("Estimating the agent's return"):
            found = fitted_q.estimate(self._trainer.learner.ema, self._pool, gamma)
        if found.single_steps > _MOST_SINGLE_STEPS:
            log.warning(
                "Warning: there is no estimate, since most steps do not go on from the one "
                "before. Sort the data by episode, and then by time."
            )
            return None
        log.info(
            f"From the starts of {found.episodes:,} held-out episodes, the agent is expected to "
            f"earn {found.agent:.4g}, where the data earned {found.data:.4g}. Both are "
            f"discounted by gamma={gamma:g}."
        )
        if found.unsupported > _MOST_UNSUPPORTED:
            log.warning(
                f"Warning: do not trust that estimate. In {found.unsupported:.0%} of the held-out "
                "states, the agent takes an action that is too rare in the data. Log more "
                "episodes, with more varied actions, or raise loss.conservative."
            )
        elif found.episodes < _FEWEST_EPISODES:
            log.warning("Warning: with so few held-out episodes, that estimate is a rough one.")
        self.estimate = {"agent": found.agent, "data": found.data}
        return self.estimate
