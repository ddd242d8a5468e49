"""`play`: by keyboard, alone or beside an agent."""

from contextlib import ExitStack, closing

from agent import config
from agent.checkpoint import build
from agent.cli.result import Result
from agent.config.overrides import read_command
from agent.core import files
from agent.core.errors import UserError
from agent.envs import catalog, lookup
from agent.envs.layout import Layout
from agent.envs.spec import EnvInfo
from agent.exchange import database
from agent.exchange.recording import Recording
from agent.graphics import viewers
from agent.graphics.frame_info import Show
from agent.learning.actor import Policy
from agent.showing.live import LiveGame
from agent.training.signals import StopSignals
from agent.training.stored_agent import open_agent


def run(argv: list[str]) -> Result:
    asked = read_command(config.Play, argv)
    if not (asked.env or asked.checkpoint):
        raise UserError("Give env=GAME to play alone, or checkpoint= to play beside an agent.")
    record = files.output_path(asked.record, "record", database.SUFFIXES) if asked.record else None
    film_path = files.output_path(asked.video, "video", (".mp4", ".gif")) if asked.video else None
    with ExitStack() as stack:
        settings, info, agent = _open(asked, stack)
        viewers.wants_window(True, quiet=False)
        from agent.graphics import video
        from agent.graphics.display import Display
        from agent.showing.play import Sitting

        show = Show.of(info, settings.value_unit)
        display = stack.enter_context(closing(Display()))
        signals = stack.enter_context(StopSignals())
        recording = film = None
        if record:
            header, layout = build.header(settings, info), _plain_layout(settings)
            recording = stack.enter_context(closing(Recording(record, header, layout)))
        if film_path:
            film = stack.enter_context(video.recording(film_path, show.screens_per_second, None))
        live = LiveGame(stack, settings, info, asked.seed, agent, recording)
        sitting = Sitting(live, show, display, signals.stop_requested, film)
        sitting.run()
    played = [game for game in sitting.games if game.points]
    games = [
        {"player": g.player, "score": g.score, "points": g.points, "finished": g.finished}
        for g in played
    ]
    lines = [f"{g.player:6}{g.score:g}{'' if g.finished else ' (unfinished)'}" for g in played]
    return Result(
        {"games": games},
        "\n".join(lines) or "No game was played.",
        asked.as_json,
        signals.exit_status,
    )


def _plain_layout(settings: config.Train) -> Layout:
    """The same whichever agent sits beside the person, so that sittings can share a file."""
    return catalog.probe(build.env_spec(settings, None)).layout


def _open(asked: config.Play, stack: ExitStack) -> tuple[config.Train, EnvInfo, Policy | None]:
    if not asked.checkpoint:
        keys = {"env": lookup.canonical_name(asked.env or ""), "wrappers": asked.wrappers}
        settings = config.validate(
            config.Train, keys | {"actions": asked.actions, "env_kwargs": asked.env_kwargs}
        )
        if not (info := build.probe(settings)).is_emulated:
            settings.game.skip = 1
            settings.game.max_steps = None
        return settings, info, None
    snapshot = open_agent(asked)

    from agent.checkpoint import weights
    from agent.learning import devices, policy

    stack.enter_context(devices.configured(threads=1))
    return (
        snapshot.settings,
        snapshot.info,
        policy.of(weights.load_network(snapshot, "cpu")),
    )
