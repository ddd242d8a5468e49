"""`eval` and `agent.evaluate`: a stored agent plays, perhaps in a window or into a video."""

import base64
import logging
from contextlib import ExitStack, nullcontext
from dataclasses import dataclass, field
from pathlib import Path
from statistics import fmean

from agent import config
from agent.checkpoint import interface, sharing, snapshots, trust
from agent.config.keys import Values
from agent.config.schema import NO_ENV
from agent.core import files, machine
from agent.core.errors import UserError
from agent.core.randomness import Stream
from agent.core.waiting import waiting
from agent.envs import lookup, names, scores
from agent.graphics import viewers
from agent.graphics.frame_info import Show
from agent.training.launch import ONE_AT_A_TIME
from agent.training.signals import StopSignals

log = logging.getLogger(__name__)


@dataclass(frozen=True)
class Scores:
    """What `agent.evaluate` returns."""

    scores: list[float]
    mean: float | None
    human_normalized: float | None
    cut_short: int  # the sum of the next two
    cut: int  # by `patience`, or by a `game.max_steps` below the default
    met_limit: int
    protocol: Values
    unfinished: list[float] = field(repr=False)  # the scores so far of episodes that were quit
    video: Path | None = field(default=None, repr=False, compare=False)

    def _repr_html_(self) -> str | None:
        """A notebook shows the video."""
        if self.video is None:
            return None
        data = base64.b64encode(self.video.read_bytes()).decode()
        tag = f'<video controls src="data:video/mp4;base64,{data}" width="640"></video>'
        tag = (
            f'<img src="data:image/gif;base64,{data}">'
            if self.video.suffix.lower() == ".gif"
            else tag
        )
        return f"{tag}<p>Scores: {self.scores}</p>"


def open_agent(asked: config.OpensAgent, changes: Values | None = None) -> snapshots.Snapshot:
    """The snapshot that a command names, once its code is allowed and its environment fits."""
    snapshot = snapshots.find(asked.checkpoint, "checkpoint")
    sharing.supply(snapshot, config.values(asked), (*sharing.ENVIRONMENT, *sharing.NETWORK))
    if not snapshot.settings.has_env:
        snapshot.settings = interface.with_env(snapshot, config.values(asked))
    settings, info = snapshot.settings, snapshot.info
    env = lookup.canonical_name(asked.env) if asked.env else None
    if env and info.name != NO_ENV and not names.same_game(env, info.name):
        raise UserError(f"{snapshot.folder} is for another game: {info.name}, not {env}.")
    if asked.wrappers and asked.wrappers != settings.wrappers:
        raise UserError(f"{snapshot.folder} has other wrappers: [{','.join(settings.wrappers)}].")
    keys = (*trust.NETWORK, *trust.ENVIRONMENT)
    named = config.values(asked) | {"env": env and names.spelt_as(env, settings.env)}
    trust.require_named(snapshot.folder, settings, keys, named)
    values = snapshot.values | {"env": names.to_run(env, settings.env)} | (changes or {})
    values |= config.flatten({"env_kwargs": asked.env_kwargs})
    snapshot.settings = config.validate(config.Train, values)
    snapshot.info = interface.fitted(snapshot, snapshot.settings)
    return snapshot


def evaluate(asked: config.Eval, signals: StopSignals, quiet: bool) -> Scores:
    """With `quiet`, a window opens only if it is asked for."""
    video = files.output_path(asked.video, "video", (".mp4", ".gif")) if asked.video else None
    watch = viewers.wants_window(asked.watch, quiet or video is not None)
    changes = {
        "sticky": asked.sticky,
        "eval.epsilon": asked.epsilon,
        "eval.patience": asked.patience,
    }
    changes = {key: value for key, value in changes.items() if value is not None}
    snapshot = open_agent(asked, changes)
    settings, info = snapshot.settings, snapshot.info
    if asked.saliency and not (watch or video):
        raise UserError("saliency=true needs a window or a video. Add video=game.mp4.")
    if asked.saliency and not info.layout.is_one_screen:
        raise UserError("saliency=true needs an agent that sees one screen and nothing else.")
    count = asked.episodes or (1 if video else 10)

    from agent.checkpoint import weights
    from agent.learning import devices
    from agent.training import evaluation

    with ONE_AT_A_TIME, devices.configured(threads=1), ExitStack() as stack:
        network = weights.load_network(snapshot, asked.device)
        playing = evaluation.Evaluation(
            network, settings, info, count, [asked.seed, Stream.EVALUATION]
        )
        if info.has_screens and min(cores := machine.usable_cores(), count) > 1:
            playing.workers = cores
        playing.interrupted = signals.stop_requested
        log.info("Playing %s with %s (step %s).", info.name, snapshot.folder, f"{snapshot.step:,}")
        if asked.watch is None and not (watch or video or quiet):
            log.info("There is no display, so you get scores alone. Add video=game.mp4 to watch.")
        try:
            if watch or video:
                show = Show.of(info, settings.value_unit, count)
                playing.viewer, picture = stack.enter_context(
                    viewers.gather(show, watch, video, asked.video_seconds, playing.interrupted)
                )
                picture.saliency = asked.saliency
        except UserError as error:
            if asked.watch or video:
                raise
            log.info("No window: %s", error)
        with waiting("Recording") if video and not watch else nullcontext():
            episodes = playing.play()

    finished = [episode for episode in episodes if episode.finished]
    mean = fmean(episode.score for episode in finished) if finished else None
    if caveats := evaluation.caveats(finished, info):
        log.warning("Note: %s.", caveats)
    return Scores(
        scores=[episode.score for episode in finished],
        mean=mean,
        human_normalized=None if mean is None else scores.human_normalized(info.name, mean),
        protocol=playing.protocol() | config.flatten({"env_kwargs": asked.env_kwargs}),
        unfinished=[each.score for each in episodes if each.length and not each.finished],
        video=video and video.resolve(),
        **evaluation.tally(finished),
    )
