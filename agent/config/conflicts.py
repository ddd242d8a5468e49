"""Keys that cannot go together, and keys that have no effect."""

from collections.abc import Set

from agent.config.keys import check_key, values
from agent.config.schema import Train
from agent.core.errors import UserError, suggest

_SCREEN_TRUNKS = ("motion", "nature", "data_efficient", "impala")
BUILT_IN = {
    "network.trunk": (*_SCREEN_TRUNKS, "board", "mlp"),
    "loss.kind": ("scalar", "histogram", "categorical", "quantile"),
    "optimizer.kind": ("adam", "rmsprop"),
    "learner": (),
}


def refuse(settings: Train, kind: str, chosen: Set[str]) -> None:
    flat = values(settings)
    for key, names in BUILT_IN.items():
        if (name := flat[key]) and name not in names and ":" not in name:
            choices = f"Choose from {', '.join(names)}, or name" if names else "Name"
            raise UserError(
                f"Unknown {key}={name}.{suggest(name, names)} {choices} your own module:Class."
            )
    network, loss, memory = settings.network, settings.loss, settings.memory
    trunk, screens = network.trunk, kind in ("atari", "console", "image")
    refusals = {
        f"network.trunk={trunk} needs images, and {settings.env} has none. "
        "Use network.trunk=mlp.": trunk in _SCREEN_TRUNKS and not screens,
        f"network.trunk={trunk} needs vectors or boards, but {settings.env} has images. "
        "Use recipe=quick.": trunk in ("mlp", "board") and screens,
        "loss.munchausen cannot go with loss.double: its target picks no single next action.": (
            loss.munchausen and loss.double
        ),
        "loss.munchausen cannot go with loss.kind=categorical. Use scalar or quantile.": (
            loss.munchausen and loss.kind == "categorical"
        ),
        "loss.munchausen already widens the action gap. Set loss.action_gap=0.": (
            loss.munchausen and loss.action_gap
        ),
        "network.shared_bias needs loss.kind=scalar, and neither network.dueling nor "
        "network.noisy. Set network.shared_bias=false.": network.shared_bias
        and (loss.kind != "scalar" or network.dueling or network.noisy),
        "network.layers above 1 would join the dueling streams. Set network.streams=shared.": (
            network.layers > 1 and network.dueling and network.streams == "separate"
        ),
        f"loss.low={loss.low} must be below loss.high={loss.high}.": loss.low >= loss.high,
        f"warmup={settings.warmup} is more than memory.capacity={memory.capacity} can hold.": (
            "warmup" in chosen and settings.warmup > memory.capacity
        ),
        "optimizer.kwargs.lr would be overridden. Use lr=.": "lr" in settings.optimizer.kwargs,
        "network.recurrent cannot go with loss.kind=quantile. Use another loss.": (
            network.recurrent and loss.kind == "quantile"
        ),
        "network.recurrent cannot go with demonstrations. Give them as memory.load.": (
            network.recurrent and settings.demonstrations
        ),
        "Give env=, the game to play. To learn from memory.load alone, give recipe=offline.": (
            not (settings.has_env or settings.updates)
        ),
        "watch, wrappers, env_kwargs and demonstrations need an environment. Give env= too.": (
            not settings.has_env
            and (
                settings.watch
                or settings.wrappers
                or settings.env_kwargs
                or settings.demonstrations
            )
        ),
        "updates= learns from a loaded memory alone. Give memory.load= too.": (
            settings.updates and not memory.load
        ),
    }
    for name, schedule in settings.schedule:
        endless = not (schedule.steps or settings.limit or settings.minutes)
        message = f"schedule.{name}.steps is needed, since this run has no limit to follow."
        refusals[message] = schedule.changes and endless
    curves = {f"schedule.{name}": schedule for name, schedule in settings.schedule}
    for name, curve in (curves | {"epsilon": settings.epsilon, "beta": settings.beta}).items():
        message = f"{name} cannot reach 0 by a geometric shape. Raise its end."
        refusals[message] = curve.last(1) == 0 and curve.shape == "geometric"
    for message, applies in refusals.items():
        if applies:
            raise UserError(message)


def without_effect(settings: Train, kind: str, chosen: Set[str]) -> list[str]:
    """A sentence for each of the user's keys that changes nothing."""
    flat, found = values(settings), []
    steady = [f"schedule.{name}" for name, each in settings.schedule if not each.changes]
    for name in sorted(chosen):
        section, _, last = name.rpartition(".")
        only = check_key(Train, name).only
        if only and not only.holds(settings, kind):
            found.append(f"{name} has no effect: it applies only {only.text}.")
        elif section == "beta" and settings.memory.sampler == "uniform":
            found.append(f"{name} has no effect: it applies only with a prioritized sampler.")
        elif last in ("steps", "shape") and section in steady:
            found.append(f"{name} has no effect without {section}.end.")
        elif name.startswith("learner_kwargs.") and not settings.learner:
            found.append(f"{name} has no effect without learner.")
        elif (part := _PART_OF.get(name.partition(".kwargs.")[0])) and ":" not in flat[part]:
            found.append(f"{name} has no effect: it applies only with your own {part}.")
    return found


_PART_OF = {"network": "network.trunk", "loss": "loss.kind", "optimizer": "optimizer.kind"}
