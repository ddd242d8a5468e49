"""What earlier releases stored, in today's form.

Snapshots carry their version. A config.yaml and a line of metrics.jsonl show it by their keys.
"""

import re
from itertools import accumulate
from typing import Any

import numpy as np
import safetensors.numpy

from agent import config
from agent.config.composition import shipped_recipe
from agent.config.keys import Values
from agent.core.state import State
from agent.envs import consoles
from agent.envs.actions import NOOP
from agent.envs.atari import GAMES

_OLD_PATIENCE, _OLD_LIMIT = 1000, 27_000
_RENAMED = {
    "average": "ema",
    "lr_decay.share": "schedule.lr.share",
    "lr_decay.steps": "schedule.lr.steps",
}
# Until version 3, the `motion` trunk was one module. Today it is a list of layers.
_MOTION_LAYERS = {
    "weight": "1.weight",
    "bias": "1.bias",
    "second.weight": "2.weight",
    "second.bias": "2.bias",
}
_MOTION_LAYERS |= {name: f"0.{name}" for name in ("background", "scale", "steered", "calibrated")}
_MOTION_NAME = re.compile(rf"(trunk\.(?:screens\.\d+\.)?)({'|'.join(_MOTION_LAYERS)})")


def given(stored: Values) -> Values:
    """The keys that the user typed."""
    return {_RENAMED.get(name, name): value for name, value in config.flatten(stored).items()}


def is_run_config(tree: Values) -> bool:
    """Whether a YAML file is a run's config.yaml, of any version: only those list every key."""
    return {"run", "resume", "json", "threads"} <= tree.keys()


def config_values(stored: Values, typed: Values) -> Values:
    values = config.flatten(stored)
    if "game.view" in values:
        return values
    if (
        "observation.kind" not in values
    ):  # version 1 saw grey screens and no masks, and cut episodes
        if values.get("eval.patience") == _OLD_PATIENCE and "eval.patience" not in typed:
            values["eval.patience"] = 0
        old: Values = {
            "recipe": "quick",
            "observation.colour": False,
            "observation.masks": False,
        }
        values = old | values
    share, steps = values.pop("lr_decay.share", 1), values.pop("lr_decay.steps", 1)
    if share < 1 and values.get("schedule.lr.end") is None:  # the budget stretched this decay
        steps = max(steps, values.get("updates") or values.get("steps") or 0)
        values |= {
            "schedule.lr.share": share,
            "schedule.lr.steps": steps,
            "schedule.lr.shape": "linear",
        }
    if values.get("env") not in GAMES:  # these were Atari's, whatever the environment
        values["game.skip"] = 1
        if values.get("game.max_steps", _OLD_LIMIT) == _OLD_LIMIT:
            values["game.max_steps"] = None
    if "threads" not in typed:  # the computed default was stored like a choice
        values["threads"] = None
    return config.values(config.validate(config.Train, given(values)))


def run_record(stored: State) -> State:
    if stored.get("format_version") == 1:
        typed = given(stored.get("given", {}))
        written = {"config": config_values(stored["config"], typed)} if "config" in stored else {}
        stored = stored | written | {"given": typed}
    return stored if "chosen" in stored else stored | {"chosen": _chosen(stored)}


def _chosen(stored: State) -> list[str]:
    """Up to `run.json` 2, the keys of a user's recipe file were not listed, so any might be one."""
    typed = stored.get("given", {})
    has_file = str(typed.get("recipe")).lower().endswith((".yaml", ".yml")) or "config_dir" in typed
    if not has_file:
        return list(typed)
    values = stored.get("config", {})
    usual = shipped_recipe("quick", "atari"), shipped_recipe("quick", "atari", following=True)
    of_view = [key for key, value in usual[1].items() if usual[0][key] != value]
    is_usual = any(all(values.get(key) == each[key] for key in of_view) for each in usual)
    return [key for key in values if key in typed or not (is_usual and key in of_view)]


def evaluation(record: State) -> State:
    """Version 1 did not tell cuts from limits, and listed settings that did not apply."""
    if "cut" in record:
        return record
    short, protocol = record.get("cut_short", 0), record.get("protocol", {})
    cut = short if protocol.get("patience") else 0
    return record | {"cut_short": short, "cut": cut, "met_limit": short - cut, "protocol": protocol}


def applied_protocol(protocol: State, env: str) -> State:
    """Without settings that did not apply, and with 0 and 0.0 alike."""
    idle: State = {"patience": 0}
    if env not in GAMES:
        idle |= {"sticky": 0, "max_steps": config.Game().max_steps, "noops": protocol.get("noops")}
    applied = {key: value for key, value in sorted(protocol.items()) if idle.get(key) != value}
    return applied | {key: float(applied[key]) for key in ("sticky", "epsilon") if key in applied}


def manifest(stored: State) -> State:
    if stored["format_version"] < 3:
        stored = _manifest_of_version_3(stored)
    if stored["format_version"] < 4:
        stored = stored | {"chosen": _chosen(stored)}
        if consoles.is_console(stored["config"]["env"]):
            stored["config"] = _console_as_it_was(stored["config"], stored["env_info"]["actions"])
    return stored


def _console_as_it_was(values: Values, actions: list[str]) -> Values:
    """Up to version 3, no enum reached the emulator, and START was never among the actions."""
    values = dict(values)
    if "env_kwargs.use_restricted_actions" in values:
        values["env_kwargs.use_restricted_actions"] = "ALL"
    if not values["actions"] and values.get("env_kwargs.state", "default") is None:
        values["actions"] = [[] if name == NOOP else name.split("+") for name in actions]
    return values


def _manifest_of_version_3(stored: State) -> State:
    typed, layout = given(stored.get("given", {})), stored["env_info"]["layout"]
    if stored["format_version"] == 1:
        layout = {"parts": _parts(layout, [])}
    for part in layout["parts"]:
        part["clips"] = True
        part.setdefault("offsets", [0, *accumulate(part.get("counts", []))][:-1])
    changes = {"given": typed, "config": config_values(stored["config"], typed), "history": []}
    info = stored["env_info"] | {"layout": layout | {"view": None}}
    first, count = info.pop("first_action", 0), len(info["actions"])
    choices = {"values": list(range(first, first + count)), "counts": [count], "starts": [first]}
    changes["env_info"] = info | {"choices": choices}
    return (
        stored
        | changes
        | ({"evaluation": evaluation(stored["evaluation"])} if "evaluation" in stored else {})
    )


def _parts(old: State, path: list[Any]) -> list[State]:
    if old["type"] == "parts":
        return [part for name, inner in old["parts"] for part in _parts(inner, [*path, name])]
    if old["type"] == "numbers":
        return [{"kind": "numbers", "shape": [old["size"]], "path": path}]
    if old["type"] == "one_hot":  # it kept only where each entry's 0 falls, so each may reach all
        count, starts = len(old["offsets"]), [-offset for offset in old["offsets"]]
        codes = {"counts": [old["size"]] * count, "offsets": [0] * count, "starts": starts}
        return [{"kind": "one_hot", "shape": [count], "path": path} | codes]
    screen = {"kind": "screen", "shape": old["shape"], "range": old["range"], "grey": True}
    return [screen | {"axis": 1 if old["axis"] == 0 else 0}]


def _has_old_motion(manifest: State) -> bool:
    return manifest["format_version"] < 3 and manifest["config"]["network.trunk"] == "motion"


def _motion_entry(name: str, array: np.ndarray) -> tuple[str, np.ndarray]:
    if not (match := _MOTION_NAME.fullmatch(name)):
        return name, array
    if match[2] == "weight" and array.ndim == 4:
        array = array.transpose(3, 2, 0, 1)
    if match[2] == "second.weight" and array.ndim == 2:
        array = array.reshape(32, 3, 3, 32).transpose(0, 3, 1, 2)
    return match[1] + _MOTION_LAYERS[match[2]], array.copy()


def weights(stored: bytes, manifest: State) -> bytes:
    if not _has_old_motion(manifest):
        return stored
    return safetensors.numpy.save(
        dict(_motion_entry(*each) for each in safetensors.numpy.load(stored).items())
    )


def state(stored: State, manifest: State) -> State:
    if manifest["format_version"] == 1:
        stored = _state_of_version_1(stored, manifest["config"])
    if manifest["format_version"] < 3:
        trainer, envs = stored["trainer"], manifest["config"]["envs"]
        trainer |= {"carry": np.zeros((2, envs, 0), np.float32), "script": np.zeros(0, int)}
        trainer["counters"]["events"] = 10**6  # it never searched
        trainer["learner"]["global_random"] = None
        trainer["learner"].setdefault("lr", [manifest["config"]["lr"]] * 2)
    stored["trainer"]["learner"].setdefault("waiting", None)
    if _has_old_motion(manifest):
        _rearrange_motion(stored["trainer"]["learner"]["attributes"])
    return stored


def _rearrange_motion(learner: State) -> None:
    """In every copy of the network, and in what the optimiser keeps for each of its weights."""

    def entries(name: str) -> list[Any]:
        return learner[name]["$state"]["$dict"]

    trained = [name for name, _ in entries("online") if name.endswith(("weight", "bias"))]
    for part, content in entries("optimizer"):
        if part == "state":  # a class of torch.optim
            held = [(at, each) for at, kept in content["$dict"] for _, each in kept["$dict"]]
        else:
            held = list(enumerate(content["$list"])) if part in ("mean", "square") else []
        for at, saved in held:
            if at < len(trained) and isinstance(saved, dict) and "$tensor" in saved:
                saved["$tensor"] = _motion_entry(trained[at], saved["$tensor"])[1]
    for name, saved in learner.items():
        for pair in entries(name) if isinstance(saved, dict) and "$state" in saved else []:
            if _MOTION_NAME.fullmatch(str(pair[0])):
                pair[0], pair[1]["$tensor"] = _motion_entry(pair[0], pair[1]["$tensor"])


def _state_of_version_1(stored: State, values: Values) -> State:
    trainer, counters, marks = stored["trainer"], stored["trainer"]["counters"], stored["ledger"]
    summed, old = counters.pop("summed"), trainer["learner"]
    sums = {name: [counters.pop(name), summed] for name in ("loss", "mean_q")}
    marks["validation_episodes"] = marks.pop("validation_games")

    def under(prefix: str) -> list[list[Any]]:
        found = (name for name in old["tensors"] if name.startswith(prefix))
        return [[name.removeprefix(prefix), {"$tensor": old["tensors"][name]}] for name in found]

    roles = {"online": "online.", "target": "target.", "ema": "average."}
    saved = {role: pairs for role, prefix in roles.items() if (pairs := under(prefix))}
    saved["optimizer"] = [
        [part, {"$list": [tensor for _, tensor in under(f"optimizer.{part}.")]}]
        for part in ("mean", "square", "steps")
    ]
    attributes = {name: {"$state": {"$dict": pairs}} for name, pairs in saved.items()}
    learner = {"attributes": attributes | {"updates": old["updates"]}, "random": old["random"]}
    trainer |= {"sums": sums if summed else {}, "learner": learner}
    trainer |= {"held": np.zeros((2, values["envs"]), np.int64), "actions": None}
    return {"trainer": trainer, "hooks": marks}
