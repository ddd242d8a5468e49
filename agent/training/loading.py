"""The memories that a run starts with: empty, loaded from a source, or from its snapshot."""

import functools
import logging
from collections.abc import Callable
from contextlib import closing

from agent.checkpoint import build
from agent.checkpoint.sources import open_source
from agent.exchange import importer
from agent.exchange.experience import Experience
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
    if origin := plan.origins.get("memory.load"):
        # Only a capacity that the user chose may leave some of the data out.
        most = settings.memory.capacity if "memory.capacity" in plan.chosen else None
        with closing(open_source("memory.load", origin, settings, info)) as source:
            memory, validation = importer.load(
                source,
                header,
                _memory_maker(plan, most),
                functools.partial(build.validation_pool, settings, info),
                most=most,
                most_held_out=settings.eval.pool if settings.has_env else None,
                holds_out=not (settings.has_env or origin.has_held_out_episodes),
            )
    else:
        memory, validation = _memory_maker(plan, None)(0), build.validation_pool(settings, info)
    if origin := plan.origins.get("demonstrations"):
        with closing(open_source("demonstrations", origin, settings, info)) as source:
            make = functools.partial(build.demonstrations_memory, settings, info)
            demonstrations = importer.load_whole(source, header, make)
    return Experience(header, memory, validation, demonstrations)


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
