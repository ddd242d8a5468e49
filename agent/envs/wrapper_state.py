"""What wrappers have learned from the episodes so far, such as running means."""

import base64
import io
import os
import zlib
from collections import Counter
from collections.abc import Iterator
from contextlib import suppress
from types import ModuleType
from typing import Any

import gymnasium
import numpy as np
from gymnasium import wrappers

from agent.core import persistence
from agent.core.state import State, read_state, write_state

# What `gymnasium.make` adds. They change no step, and keep nothing past an episode.
PLAIN = (wrappers.TimeLimit, wrappers.OrderEnforcing, wrappers.PassiveEnvChecker)
_NOT_OWNED = (gymnasium.Env, gymnasium.Space, gymnasium.envs.registration.EnvSpec, ModuleType)
_DEEPEST, _LARGEST = 3, 10**8


def _as_bytes(state: State) -> bytes:
    write_state(stream := io.BytesIO(), state)
    return stream.getvalue()


def pack(state: State) -> str:
    """Without flags, which tell where an episode stands, and are no statistics."""
    state = {name: value for name, value in state.items() if not isinstance(value, bool)}
    return base64.b64encode(zlib.compress(_as_bytes(state))).decode() if state else ""


def unpack(text: str) -> State:
    content = zlib.decompressobj().decompress(base64.b64decode(text), _LARGEST)
    return read_state(io.BytesIO(content)) if text else {}


def _holders(path: str, holder: Any) -> Iterator[tuple[str, Any]]:
    """An object, and the plain objects that it keeps."""
    yield path, holder
    for name, value in list(vars(holder).items()) if path.count("/") < _DEEPEST else []:
        members = value.items() if isinstance(value, dict) else [("", value)]
        for key, each in members:
            if hasattr(each, "__dict__") and not (callable(each) or isinstance(each, _NOT_OWNED)):
                yield from _holders(f"{path}/{name}:{key}", each)


def _is_text(saved: Any) -> bool:
    """Text might name a file, which a received agent must not choose."""
    if isinstance(saved, dict) and "$dict" in saved:
        return any(_is_text(value) for _, value in saved["$dict"])
    if isinstance(saved, dict) and saved.keys() & {"$generator", "$random_state"}:
        return False
    if isinstance(saved, dict | list):
        return any(map(_is_text, saved.values() if isinstance(saved, dict) else saved))
    return isinstance(saved, str) or (isinstance(saved, np.ndarray) and saved.dtype.kind in "SU")


class WrapperState:
    """The numbers in an environment's wrappers that have changed since it was made."""

    def __init__(self, env: gymnasium.Env[Any, Any]) -> None:
        self._wrappers: dict[str, Any] = {}
        counts = Counter[str]()
        while isinstance(env, gymnasium.Wrapper):
            if type(env) not in PLAIN and not type(env).__module__.startswith("agent."):
                counts[name := type(env).__name__] += 1
                self._wrappers[f"{name}{counts[name]}"] = env
            env = env.env
        self._fresh = {name: _as_bytes({"": saved}) for name, saved in self._attributes()}

    def get(self) -> State:
        found = self._attributes()
        changed = {n: saved for n, saved in found if _as_bytes({"": saved}) != self._fresh.get(n)}
        return read_state(io.BytesIO(_as_bytes(changed)))  # a copy

    def set(self, state: State) -> None:
        for path, holder in self._holders():
            for key, saved in state.items():
                place, _, name = key.rpartition(".")
                is_path = isinstance(vars(holder).get(name), str | os.PathLike)
                if place == path and not (name.startswith("__") or _is_text(saved) or is_path):
                    vars(holder)[name] = persistence.restore(vars(holder).get(name), saved)

    def rewind(self, state: State) -> None:
        fresh = {name: read_state(io.BytesIO(saved))[""] for name, saved in self._fresh.items()}
        self.set(fresh | state)

    def freeze(self) -> None:
        for wrapper in self._wrappers.values():
            if hasattr(type(wrapper), "update_running_mean") or "update_running_mean" in vars(
                wrapper
            ):
                wrapper.update_running_mean = False

    def _holders(self) -> Iterator[tuple[str, Any]]:
        return (each for named in self._wrappers.items() for each in _holders(*named))

    def _attributes(self) -> Iterator[tuple[str, Any]]:
        for path, holder in self._holders():
            for name, value in vars(holder).items():
                with suppress(TypeError, RecursionError):
                    if not _is_text(saved := persistence.capture(value, name)):
                        yield f"{path}.{name}", saved
