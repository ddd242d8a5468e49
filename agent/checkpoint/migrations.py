"""What earlier releases stored, in today's form. Each function leaves today's form as it is."""

from typing import Any

import numpy as np

from agent import config
from agent.config.keys import Values
from agent.core.state import State

_OLD_PATIENCE = 1000


def config_values(stored: Values, overrides: Values) -> Values:
    values = config.flatten(stored)
    if "observation.kind" in values:
        return values
    # Version 1 saw grey screens and no masks, and by default cut episodes short.
    if values.get("eval.patience") == _OLD_PATIENCE and "eval.patience" not in overrides:
        values["eval.patience"] = 0
    return {"recipe": "quick", "observation.colour": False, "observation.masks": False} | values


def layout(stored: State) -> State:
    return stored if "type" not in stored else {"parts": _parts(stored, [])}


def _parts(old: State, path: list[Any]) -> list[State]:
    if old["type"] == "parts":
        return [part for name, inner in old["parts"] for part in _parts(inner, [*path, name])]
    if old["type"] == "numbers":
        return [{"kind": "numbers", "shape": [old["size"]], "path": path}]
    if old["type"] == "one_hot":
        return [{"kind": "one_hot", "shape": [len(old["offsets"])], "path": path} | _codes(old)]
    screen = {"kind": "screen", "shape": old["shape"], "range": old["range"], "grey": True}
    return [screen | {"axis": int(old["axis"] == 0)}]


def _codes(old: State) -> State:
    """Version 1 kept only where each entry's value 0 falls, so each may reach the whole vector."""
    return {"counts": [old["size"]], "starts": [-offset for offset in old["offsets"]]}


def state(stored: State) -> State:
    if "ledger" not in stored:
        return stored
    trainer, counters = stored["trainer"], stored["trainer"]["counters"]
    summed = counters.pop("summed")
    sums = {name: [counters.pop(name), summed] for name in ("loss", "mean_q")}
    marks = stored["ledger"] | {"validation_episodes": stored["ledger"]["validation_games"]}
    del marks["validation_games"]
    trainer |= {"sums": sums if summed else {}, "learner": _learner(trainer["learner"])}
    return {"trainer": trainer, "hooks": marks}


def _learner(old: State) -> State:
    def under(prefix: str) -> list[tuple[str, State]]:
        tensors: dict[str, np.ndarray] = old["tensors"]
        found = (name for name in tensors if name.startswith(prefix))
        return [(name.removeprefix(prefix), {"$tensor": tensors[name]}) for name in found]

    roles = {"online": "online.", "target": "target.", "ema": "average."}
    saved = {role: pairs for role, prefix in roles.items() if (pairs := under(prefix))}
    saved["optimizer"] = [
        (part, {"$list": [tensor for _, tensor in under(f"optimizer.{part}.")]})
        for part in ("mean", "square", "steps")
    ]
    attributes = {name: {"$state": {"$dict": pairs}} for name, pairs in saved.items()}
    return {"attributes": attributes | {"updates": old["updates"]}, "random": old["random"]}
