"""Live objects to plain state and back, so that a user's parts are saved with no code of theirs."""

import random
import sys
from collections import defaultdict, deque, namedtuple
from typing import Any

import numpy as np

from agent.core.errors import UserError


def _torch() -> Any:
    """None in a process that has not imported it, and so holds no tensors."""
    return sys.modules.get("torch")


def capture(value: Any, name: str) -> Any:
    """A tree of JSON values and arrays. Raises TypeError for what it cannot hold."""
    if hasattr(value, "state_dict"):
        return {"$state": capture(value.state_dict(), name)}
    if _torch() and isinstance(value, _torch().Tensor):
        return {"$tensor": value.detach().cpu().numpy()}
    if isinstance(value, np.random.Generator):
        return {"$generator": value.bit_generator.state}
    if _torch() and isinstance(value, _torch().Generator):
        return {"$torch_generator": value.get_state().numpy()}
    if isinstance(value, random.Random):
        return {"$random": capture(value.getstate(), name)}
    if isinstance(value, np.random.RandomState):
        return {"$random_state": capture(value.get_state(), name)}
    if isinstance(value, bytes):
        return {"$bytes": np.frombuffer(value, np.uint8)}
    if isinstance(value, set):
        return {"$set": [capture(each, name) for each in sorted(value, key=repr)]}
    if isinstance(value, dict):  # as pairs, since JSON's keys are text
        return {"$dict": [[capture(key, name), capture(each, name)] for key, each in value.items()]}
    if isinstance(value, tuple) and hasattr(value, "_asdict"):
        return {"$record": capture(value._asdict(), name)}
    if isinstance(value, list | tuple | deque):
        kind = "$tuple" if isinstance(value, tuple) else "$list"
        return {kind: [capture(each, name) for each in value]}
    if isinstance(value, np.generic):
        return {"$scalar": np.array(value)}
    is_plain_array = isinstance(value, np.ndarray) and not value.dtype.hasobject
    if is_plain_array or isinstance(value, str | int | float | None):
        return value
    raise TypeError(f"{name} holds a {type(value).__name__}")


def restore(live: Any, saved: Any, device: Any = "cpu") -> Any:
    """The saved value. Where `live` is an object with state, it is filled in place."""
    if not isinstance(saved, dict):
        return saved
    torch = _torch()
    [(kind, content)] = saved.items()
    if kind == "$state":
        if not hasattr(live, "load_state_dict"):
            raise UserError("A saved module or optimiser is missing. Make it in __init__.")
        live.load_state_dict(restore(None, content, device))
    elif kind == "$tensor":
        if not (isinstance(live, torch.Tensor) and live.shape == content.shape):
            return torch.from_numpy(content).to(device)
        live.detach().copy_(torch.from_numpy(content))
    elif kind == "$generator":
        live = live or np.random.default_rng()
        live.bit_generator.state = content
    elif kind == "$torch_generator":
        live = (live or torch.Generator()).set_state(torch.from_numpy(content))
    elif kind == "$random":
        (live := live or random.Random()).setstate(restore(None, content))
    elif kind == "$random_state":
        (live := live or np.random.RandomState()).set_state(restore(None, content))
    elif kind == "$bytes":
        return content.tobytes()
    elif kind == "$set":
        return {restore(None, each, device) for each in content}
    elif kind == "$dict":
        pairs = [(restore(None, key, device), each) for key, each in content]
        held = live if isinstance(live, dict) else {}
        old = held.__getitem__ if isinstance(held, defaultdict) else held.get
        restored = {key: restore(old(key), each, device) for key, each in pairs}
        held.clear()
        held.update(restored)
        return held
    elif kind == "$record":
        fields = restore(None, content, device)
        record: Any = type(live) if hasattr(live, "_asdict") else namedtuple("Record", fields)
        return record(**fields)
    elif kind == "$scalar":
        return content[()]
    else:
        fits = isinstance(live, list | tuple) and len(live) == len(content)
        olds = live if fits else [None] * len(content)
        items = [restore(was, each, device) for was, each in zip(olds, content, strict=True)]
        if isinstance(live, deque):
            return deque(items, live.maxlen)
        return tuple(items) if kind == "$tuple" else items
    return live
