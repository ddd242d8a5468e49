"""The memories that a run starts with: empty, loaded from a source, or from its snapshot."""

import functools
import logging
from collections.abc import Callable
from contextlib import closing

from agent import config
from agent.checkpoint import build
from agent.checkpoint.sources import open_source, origin
from agent.config.schema import NO_ENV
from agent.exchange import importer, minari_dataset
from agent.exchange.experience import Experience
from agent.exchange.held_out import HeldOutEpisodes
from agent.memory import Replay
from agent.planning.plan import Plan

log = logging.getLogger(__name__)


def experience(plan: Plan) -> Experience:
    settings, info = plan.settings, plan.info
    if plan.resume:
        capacity = plan.resume.manifest["memory"]["capacity"]
        frames, choice = build.choose_store(settings, info, capacity)
        log.info(choice)
        stored = plan.resume.experience(frames)
        for memory in stored.memories:  # this start may have changed them
            memory.returns = build.returns(settings)
        return stored
    header, demonstrations = build.header(settings, info), None
    if text := settings.memory.load:
        # Only a capacity that the user chose may leave some of the data out.
        most = settings.memory.capacity if "memory.capacity" in plan.chosen else None
        with closing(open_source("memory.load", text, settings, info)) as source:
            memory, validation = importer.load(
                HeldOutEpisodes(source) if _holds_out(settings, text) else source,
                header,
                _memory_maker(plan, most),
                functools.partial(build.validation_pool, settings, info),
                most=most,
                most_held_out=settings.eval.pool if settings.has_env else None,
            )
    else:
        memory, validation = _memory_maker(plan, None)(0), build.validation_pool(settings, info)
    if text := settings.demonstrations:
        with closing(open_source("demonstrations", text, settings, info)) as source:
            make = functools.partial(build.demonstrations_memory, settings, info)
            demonstrations = importer.load_whole(source, header, make)
    return Experience(header, memory, validation, demonstrations)


def _holds_out(settings: config.Train, text: str) -> bool:
    """A run with no env has held episodes out already, and its weights may be built on."""
    if settings.has_env:
        return False
    header = None if text.startswith(minari_dataset.PREFIX) else origin("memory.load", text).header
    return not (header and header.env == NO_ENV)


def _memory_maker(plan: Plan, most: int | None) -> Callable[[int], Replay]:
    def make(rows: int) -> Replay:
        settings = plan.settings
        # An episode that is cut between two environments repeats a row.
        needed = rows + settings.envs if rows else 0
        capacity = most or max(settings.memory.capacity, needed)
        frames, choice = build.choose_store(settings, plan.info, capacity)
        log.info(choice)
        return build.training_memory(settings, plan.info, frames, capacity)

    return make
