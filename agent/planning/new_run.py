"""The plan of a new run."""

from agent import config
from agent.checkpoint import build, folder, interface, logs, sharing, snapshots, sources, trust
from agent.config import Role, composition
from agent.config.keys import Values
from agent.config.layers import Layer, Layers
from agent.config.schema import NO_ENV
from agent.core.errors import UserError
from agent.envs import lookup, names
from agent.envs.spec import EnvInfo
from agent.planning.plan import Asked, Plan, code_named, refuse_changes, schedule_implied

_TAUGHT_EPSILON = 0.05
_CONSOLES = 4  # each needs a process
_USUAL_SIDE, _SMALL_SCREEN = 40, 64  # in a small screen each pixel may matter, so it is not shrunk
_LARGE_BOARD = 4000  # numbers. Past them, fewer rows keep the memory within 2 GB


def plan_new_run(asked: Asked) -> Plan:
    chosen = Layers(asked.layers)
    init = snapshots.find(chosen.get("init"), "init") if chosen.get("init") else None
    inherited: Values = {}
    if init:
        sharing.supply(init, chosen.values, (*sharing.ENVIRONMENT, *sharing.NETWORK))
        inherited = config.with_role(init.values, Role.INHERITED)
        keys = (*trust.NETWORK, *trust.ENVIRONMENT)
        trust.require_named(init.folder, init.settings, keys, code_named(init, chosen))
    # The environment decides the default recipe, so it is looked at first.
    from_data = Layer("", {"env": NO_ENV} if chosen.get("memory.load") else {})
    first = _environment([from_data, Layer("init", inherited), *asked.layers])
    origins = {key: sources.origin(key, chosen.get(key)) for key in sources.KEYS if chosen.get(key)}
    played: Values = {}
    if first.has_env:
        info = build.probe(first)
    elif "memory.load" in origins:
        info, played = logs.describe(origins["memory.load"], first)
    else:
        raise UserError("Give env=, the game to play, or memory.load=, the data to learn from.")
    if inherited.get("recipe") == "offline" and not chosen.get("memory.load"):
        del inherited["recipe"]  # those weights now go on by playing
    recipe = asked.base or inherited.get("recipe") or composition.DEFAULT_RECIPES[info.kind]
    computed = {"env": first.env, "recipe": recipe, "init": init and init.address}
    computed |= {key: origin.address for key, origin in origins.items()}

    shipped = Layer(f"the recipe {recipe}", composition.shipped_recipe(recipe, info.kind))
    following = composition.shipped_recipe(recipe, info.kind, following=True)
    for_environment = _for_environment(info, recipe, first, chosen)
    if not _suits_view(info, origins):
        for_environment["game.view"] = "resized"
    layers = Layers(
        [
            shipped,
            Layer("the environment", for_environment),
            Layer("your other keys", _implied(chosen, from_weights=bool(init))),
            Layer("memory.load", played),
            *(Layer(key, origin.keys_for(info)) for key, origin in origins.items()),
            Layer("init", inherited),
            *asked.layers,
            Layer("", computed),
        ]
    )
    settings = layers.settings()
    if init:
        refuse_changes(init, config.values(settings), Role.SHAPE)
    if settings.has_env:
        info = interface.fitted(init, settings) if init else build.probe(settings)
    elif init:
        info = interface.alike(init, settings, info)
    plan = Plan(settings, asked.overrides, info, folder.named(settings.run), init=init)
    plan.origins = origins
    plan.if_following = {
        key: value
        for key, value in following.items()
        if layers.origins[key] is shipped and value != shipped.values[key]
    }
    views = (info.layout.view, *(origin.view for origin in origins.values()))
    if (view := next(filter(None, views), None)) and settings.game.view != "resized":
        plan.take_view(view)
    if not (settings.has_env or view or settings.game.view == "resized"):
        raise UserError(f"game.view={settings.game.view} is fitted by playing, so it needs env=.")
    if init and init.settings.has_env and not names.same_game(init.info.name, info.name):
        plan.warnings.append(f"these weights were trained on another game, {init.info.name}.")
    return plan.checked(layers)


def _environment(layers: list[Layer]) -> config.Train:
    """Settings that are right for the environment. Other keys may still refer to the recipe's."""
    resolved = [
        each._replace(
            values={n: v for n, v in each.values.items() if "${" not in str(v) or n == "env"}
        )
        if each.interpolates
        else each
        for each in layers
    ]
    settings = Layers(resolved).settings()
    settings.env = lookup.canonical_name(settings.env)
    return settings


def _implied(chosen: Layers, from_weights: bool) -> Values:
    """What the user's choices mean for keys that they left to the recipe."""
    implied = schedule_implied(chosen)
    if chosen.get("updates") or chosen.get("minutes"):
        implied["steps"] = None
    if chosen.get("demonstrations"):  # it starts out as their teacher, not at random
        implied["epsilon.start"] = _TAUGHT_EPSILON
    if {"loss.low", "loss.high"} & chosen.chosen and not from_weights:
        implied["scale_rewards"] = False  # a range that the user fixed is in their own units
    return implied


def _suits_view(info: EnvInfo, origins: dict[str, sources.Origin]) -> bool:
    if info.is_emulated:
        return info.takes_view
    if not all(origin.has_exact_colours for origin in origins.values()):
        return False
    # The survey makes an instance of its own, which an environment that is `solo` may not allow.
    return info.is_pixel_art and not (info.layout.parts[0].grey or info.solo)


def _for_environment(info: EnvInfo, recipe: str, asked: config.Train, chosen: Layers) -> Values:
    values: Values = {}
    if not info.is_emulated:
        values |= composition.OUTSIDE_ATARI
        skip = asked.game.skip if "game.skip" in chosen.chosen else 1
        is_plain = chosen.get("game.max_steps") and "${" not in str(chosen.get("game.max_steps"))
        wanted = (asked.game.max_steps or 0) * skip if is_plain else 0
        if info.limit and wanted > info.limit and not info.name.endswith(names.FACTORY):
            values["env_kwargs.max_episode_steps"] = wanted
    if info.kind == "console":
        values["envs"] = _CONSOLES
    sides = [side for part in info.layout.screens for side in part.sides]
    if (
        info.kind == "image"
        and composition.shipped_recipe(recipe, info.kind)["network.trunk"] == "motion"
        and _USUAL_SIDE < max(sides) <= _SMALL_SCREEN
    ):
        values |= {
            "game.height": max(*sides[::2], _USUAL_SIDE),
            "game.width": max(*sides[1::2], _USUAL_SIDE),
        }
    if not sides and info.layout.size > _LARGE_BOARD:
        values["memory.capacity"] = 100_000 * _LARGE_BOARD // info.layout.size
    return values
