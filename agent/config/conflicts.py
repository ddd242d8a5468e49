"""Keys that cannot go together, and keys that have no effect."""

from collections.abc import Set

from agent.config.keys import check_key, values
from agent.config.schema import Loss, Train
from agent.core import plugins
from agent.core.errors import UserError, suggest

_SCREEN_TRUNKS = ("motion", "nature", "data_efficient", "impala")
_PART_OF = {"network": "network.trunk", "loss": "loss.kind", "optimizer": "optimizer.kind"}
BUILT_IN = {
    "network.trunk": (*_SCREEN_TRUNKS, "board", "mlp"),
    "loss.kind": ("scalar", "histogram", "categorical", "quantile"),
    "optimizer.kind": ("adam", "rmsprop"),
    "learner": (),
}


def refuse(settings: Train, kind: str, chosen: Set[str]) -> None:
    """Raises UserError for keys that cannot go together. The user typed the `chosen` ones."""
    flat = values(settings)
    for key, names in BUILT_IN.items():
        if (name := flat[key]) and name not in names and not plugins.is_own(name):
            choices = f"Choose from {', '.join(names)}, or name" if names else "Name"
            raise UserError(
                f"Unknown {key}={name}.{suggest(name, names)} {choices} your own module:Class."
            )
    _refuse_network(settings, kind)
    _refuse_loss(settings.loss)
    _refuse_data(settings, chosen)
    _refuse_schedules(settings)
    if "lr" in settings.optimizer.kwargs:
        raise UserError("optimizer.kwargs.lr would be overridden. Use lr=.")


def _refuse_network(settings: Train, kind: str) -> None:
    network, loss, trunk = settings.network, settings.loss, settings.network.trunk
    has_screens = kind in ("atari", "console", "image")
    if trunk in _SCREEN_TRUNKS and not has_screens:
        raise UserError(
            f"network.trunk={trunk} needs images, and {settings.env} has none. "
            "Use network.trunk=mlp."
        )
    if trunk in ("mlp", "board") and has_screens:
        raise UserError(
            f"network.trunk={trunk} needs vectors or boards, but {settings.env} has images. "
            "Use recipe=quick."
        )
    if network.shared_bias and (loss.kind != "scalar" or network.dueling or network.noisy):
        raise UserError(
            "network.shared_bias needs loss.kind=scalar, and neither network.dueling nor "
            "network.noisy. Set network.shared_bias=false."
        )
    if network.layers > 1 and network.has_separate_streams:
        raise UserError(
            "network.layers above 1 would join the dueling streams. Set network.streams=shared."
        )
    if network.recurrent and loss.kind == "quantile":
        raise UserError("network.recurrent cannot go with loss.kind=quantile. Use another loss.")
    if network.recurrent and settings.demonstrations:
        raise UserError(
            "network.recurrent cannot go with demonstrations. Give them as memory.load."
        )


def _refuse_loss(loss: Loss) -> None:
    if loss.munchausen and loss.double:
        raise UserError(
            "loss.munchausen cannot go with loss.double: its target picks no single next action."
        )
    if loss.munchausen and loss.kind == "categorical":
        raise UserError(
            "loss.munchausen cannot go with loss.kind=categorical. Use scalar or quantile."
        )
    if loss.munchausen and loss.action_gap:
        raise UserError("loss.munchausen already widens the action gap. Set loss.action_gap=0.")
    if loss.low >= loss.high:
        raise UserError(f"loss.low={loss.low} must be below loss.high={loss.high}.")


def _refuse_data(settings: Train, chosen: Set[str]) -> None:
    memory = settings.memory
    if "warmup" in chosen and settings.warmup > memory.capacity:
        raise UserError(
            f"warmup={settings.warmup} is more than memory.capacity={memory.capacity} can hold."
        )
    if not (settings.has_env or settings.updates):
        raise UserError(
            "Give env=, the game to play. To learn from memory.load alone, give recipe=offline."
        )
    need_env = settings.watch, settings.wrappers, settings.env_kwargs, settings.demonstrations
    if any(need_env) and not settings.has_env:
        raise UserError(
            "watch, wrappers, env_kwargs and demonstrations need an environment. Give env= too."
        )
    if settings.updates and not memory.load:
        raise UserError("updates= learns from a loaded memory alone. Give memory.load= too.")


def _refuse_schedules(settings: Train) -> None:
    schedules = {f"schedule.{name}": schedule for name, schedule in settings.schedule}
    for name, schedule in schedules.items():
        if schedule.changes and not (schedule.steps or settings.limit or settings.minutes):
            raise UserError(f"{name}.steps is needed, since this run has no limit to follow.")
    schedules |= {"epsilon": settings.epsilon, "beta": settings.beta}
    for name, schedule in schedules.items():
        if schedule.last(1) == 0 and schedule.shape == "geometric":
            raise UserError(f"{name} cannot reach 0 by a geometric shape. Raise its end.")


def without_effect(settings: Train, kind: str, chosen: Set[str]) -> list[str]:
    """A sentence for each of the user's keys that changes nothing."""
    flat, found = values(settings), []
    steady = [f"schedule.{name}" for name, each in settings.schedule if not each.changes]
    for name in sorted(chosen):
        section, _, last = name.rpartition(".")
        part = _PART_OF.get(name.partition(".kwargs.")[0])
        only = check_key(Train, name).only
        if only and not only.holds(settings, kind):
            found.append(f"{name} has no effect: it applies only {only.text}.")
        elif section == "beta" and settings.memory.sampler == "uniform":
            found.append(f"{name} has no effect: it applies only with a prioritized sampler.")
        elif last in ("steps", "shape") and section in steady:
            found.append(f"{name} has no effect without {section}.end.")
        elif name.startswith("learner_kwargs.") and not settings.learner:
            found.append(f"{name} has no effect without learner.")
        elif part and not plugins.is_own(flat[part]):
            found.append(f"{name} has no effect: it applies only with your own {part}.")
    return found
