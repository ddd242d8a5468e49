"""Settings -> objects that need no torch: the environment's spec and the memories."""

import math
from collections.abc import Mapping
from dataclasses import asdict, replace

import numpy as np

from agent import config
from agent.core import machine
from agent.core.errors import UserError
from agent.envs import catalog
from agent.envs.layout import Layout
from agent.envs.spaces import ObservationKeys
from agent.envs.spec import EnvInfo, EnvSpec
from agent.exchange.experience import CARRY, NOTES, Header
from agent.memory import Proportional, Rank, Replay, Uniform
from agent.memory.frames import quick_bytes
from agent.memory.returns import Returns

_ROW_OVERHEAD = 80  # bytes beside the frame: action, reward, marks, notes and the sampler
_ALE_FRAMES = 108_000
LONGEST_EPISODE = 120_000  # where there is no limit at all, since an agent may never end one
_MOST_RAW = 10**9  # past this, compression is worth its few percent of time
_COMPRESSION = 6  # assumed ratio; docs/performance.md has measured ones
# The keys that decide what a stored step means, beside `env_kwargs`.
_RULES = ("wrappers", "sticky", "observation.skip", "game.skip", "game.view")
_ATARI_RULES = tuple(f"game.{key}" for key in ("max_pool", "life_loss", "mode", "difficulty"))


def env_spec(settings: config.Train, info: EnvInfo | None, frozen: bool = True) -> EnvSpec:
    """Only in training do the wrappers' statistics go on changing."""
    return EnvSpec(
        settings.env,
        settings.env_kwargs,
        settings.wrappers,
        settings.actions,
        max_steps=settings.game.max_steps or (info and info.limit) or LONGEST_EPISODE,
        solo=bool(info and info.solo),
        sticky=settings.sticky,
        layout=info.layout if info else None,
        statistics=info.statistics if info else "",
        frozen=frozen and info is not None,
        **settings.game.model_dump(exclude={"stack", "view", "max_steps"}),
    )


def usual_limit(settings: config.Train, info: EnvInfo) -> int:
    """The agent steps that an episode may take, unless the user sets fewer."""
    limits = [_ALE_FRAMES] if info.is_emulated else []  # in frames
    if info.limit:
        limits.append(info.limit * settings.game.skip if info.kind == "atari" else info.limit)
    return math.ceil(min(limits) / settings.game.skip) if limits else LONGEST_EPISODE


def probe(settings: config.Train) -> EnvInfo:
    """A view is not yet fitted in what this gives, but its frames have their shape."""
    info = catalog.probe(
        env_spec(settings, None), ObservationKeys(**settings.observation.model_dump())
    )
    if settings.game.view == "resized" or not info.takes_view:
        return info
    return replace(info, layout=Layout([replace(info.layout.parts[0], grey=False)]))


def blank_frame(settings: config.Train, info: EnvInfo) -> np.ndarray:
    return info.layout.blank_frame(settings.game.height, settings.game.width)


def header(settings: config.Train, info: EnvInfo) -> Header:
    values, view = config.values(settings), info.layout.view
    keys = (*_RULES, *_ATARI_RULES) if info.kind == "atari" else _RULES
    rules = {key: values[key] for key in keys}
    rules |= {key: value for key, value in values.items() if key.startswith("env_kwargs.")}
    return Header(
        info.name, info.actions, blank_frame(settings, info), rules, asdict(view) if view else None
    )


def row_bytes(settings: config.Train, info: EnvInfo) -> dict[str, int]:
    """What a row is expected to take in each store."""
    frame = blank_frame(settings, info).nbytes
    packed = frame if info.kind == "vector" else frame // _COMPRESSION
    packed = max(packed, quick_bytes(frame, settings.memory.capacity))
    return {"raw": frame + _ROW_OVERHEAD, "compressed": packed + _ROW_OVERHEAD}


def choose_store(settings: config.Train, info: EnvInfo, capacity: int = 0) -> tuple[str, str]:
    """The frame store and a line for the log. Refuses a capacity that cannot fit."""
    capacity, per_row = capacity or settings.memory.capacity, row_bytes(settings, info)
    room = machine.usable_ram()
    store: str = settings.memory.frames
    if store == "auto":
        share = min(settings.cores / machine.usable_cores(), 1) if settings.cores else 1
        easily = capacity * per_row["raw"] <= min(share * room / 2, _MOST_RAW)
        store = "raw" if easily or info.kind == "vector" else "compressed"
    need, free = (machine.format_bytes(size) for size in (capacity * per_row[store], room))
    if capacity * per_row[store] > room:
        cost = f"about {need} of RAM with {store} frames, and {free} is free"
        most = f"{room // per_row[store]:,} or less"
        if per_row["compressed"] < per_row[store]:
            most += " or set memory.frames=compressed"
        if capacity > settings.memory.capacity:
            raise UserError(
                f"The {capacity:,} steps of memory.load need {cost}. "
                f"To learn from the newest alone, set memory.capacity to {most}."
            )
        raise UserError(f"memory.capacity={capacity:,} needs {cost}. Lower it to {most}.")
    held = f"{capacity:,} steps"
    if info.kind != "vector":
        held += f" as {store} frames"
    return store, f"The memory holds {held}, in about {need} of {free} free RAM."


def training_memory(settings: config.Train, info: EnvInfo, frames: str, capacity: int) -> Replay:
    network = settings.network
    extras = {CARRY: ((network.width,), np.float16)} if network.recurrent else {}
    return _memory(settings, info, capacity, settings.envs, frames, _sampler(settings), extras)


def demonstrations_memory(settings: config.Train, info: EnvInfo, rows: int) -> Replay:
    return _memory(settings, info, rows, 1, smallest_store(info), _sampler(settings))


def _sampler(settings: config.Train) -> Uniform | Proportional | Rank:
    wanted = settings.memory
    if wanted.sampler == "proportional":
        return Proportional(wanted.alpha, normalize=wanted.normalize)
    return Rank(wanted.alpha, wanted.normalize) if wanted.sampler == "rank" else Uniform()


def validation_pool(settings: config.Train, info: EnvInfo, rows: int = 0) -> Replay:
    """The memory for held-out play, with room for at least `rows`."""
    capacity = max(settings.eval.pool, rows)
    return _memory(settings, info, capacity, 1, smallest_store(info), Uniform())


def smallest_store(info: EnvInfo) -> str:
    return "raw" if info.kind == "vector" else "compressed"


def stacker(settings: config.Train, info: EnvInfo, envs: int) -> Replay:
    """A memory just long enough to stack frames for acting."""
    return _memory(settings, info, 1, envs, "raw", Uniform())


def _memory(
    settings: config.Train,
    info: EnvInfo,
    capacity: int,
    envs: int,
    frames: str,
    sampler: Uniform | Proportional | Rank,
    extras: Mapping[str, tuple[tuple[int, ...], type]] | None = None,
) -> Replay:
    blank = blank_frame(settings, info)
    memory = Replay(
        capacity,
        blank.shape,
        blank.dtype,
        envs=envs,
        stack=settings.game.stack,
        n_step=settings.longest_n_step,
        frames=frames,
        seed=settings.seed,
        sampler=sampler,
        notes=len(NOTES),
        extras=extras,
    )
    memory.returns = returns(settings)
    return memory


def returns(settings: config.Train) -> Returns:
    """How rewards are summed, until a schedule changes that."""
    return Returns(
        settings.gamma, settings.longest_n_step, settings.clip_rewards, settings.soft_clip
    )
