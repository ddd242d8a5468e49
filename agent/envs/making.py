"""From a spec to a Gymnasium environment, inside the user's wrappers."""

import inspect
from typing import Any

import gymnasium

from agent.core import plugins
from agent.core.errors import UserError
from agent.envs import consoles, names, packages, wrapper_state
from agent.envs.atari import ROMS
from agent.envs.atari_env import AtariEnv
from agent.envs.spec import EnvSpec

GymnasiumEnv = gymnasium.Env[Any, Any]
# Wrappers for an emulator that skips no frames. They would do it all a second time.
_BUILT_IN = {
    "AtariPreprocessing": "game.skip, game.noops, game.max_pool and game.view",
    "AtariWrapper": "game.skip, game.noops, game.life_loss, game.view and clip_rewards",
    "MaxAndSkipEnv": "game.skip and game.max_pool",
}


def is_foreign(spec: EnvSpec) -> bool:
    """Whether it runs code other than ALE's and Gymnasium's, which may do anything."""
    entry_point = getattr(gymnasium.registry.get(spec.name), "entry_point", "")
    ours = spec.name in ROMS or str(entry_point).startswith("gymnasium.")
    return bool(spec.wrappers) or not ours


def layers(env: Any) -> list[Any]:
    """From the outermost wrapper to the environment itself."""
    return [env, *layers(env.env)] if isinstance(env, gymnasium.Wrapper) else [env]


def _from_factory(name: str, keywords: dict[str, Any]) -> GymnasiumEnv:
    factory = plugins.find("env", name.removesuffix(names.FACTORY))
    takes_mode = "render_mode" in inspect.signature(factory).parameters
    mode = None if takes_mode else keywords.pop("render_mode", None)
    if not isinstance(env := factory(**keywords), gymnasium.Env):
        raise TypeError(f"it gives a {type(env).__name__}, which is no gymnasium.Env")
    if mode or consoles.holds_one(env):  # which would open a window of its own
        env.unwrapped.render_mode = "rgb_array"
    return env


def make_bare(spec: EnvSpec, **keywords: Any) -> GymnasiumEnv:
    with plugins.making("env", spec.name):
        if spec.name in ROMS:
            return AtariEnv(spec, **keywords)
        keywords = plugins.keywords(spec.kwargs) | keywords
        if consoles.is_console(spec.name):
            return consoles.make(spec.name, **keywords)
        if spec.name.endswith(names.FACTORY):
            return _from_factory(spec.name, keywords)
        return gymnasium.make(
            packages.registered_id(spec.name), **{"disable_env_checker": True} | keywords
        )


def wrap(env: GymnasiumEnv, wrappers: list[str]) -> GymnasiumEnv:
    for text in wrappers:
        wrapper, keywords = plugins.find_call("wrappers", text)
        keys = _BUILT_IN.get(getattr(wrapper, "__name__", ""))
        if keys and isinstance(env.unwrapped, AtariEnv):
            raise UserError(
                f"wrappers={text}: agent already does that. Leave it out, and see {keys}."
            )
        with plugins.making("wrappers", text):
            if not isinstance(env := wrapper(env, **keywords), gymnasium.Env):
                raise TypeError("it gives no Gymnasium environment")
    return env


def restore_statistics(env: GymnasiumEnv, spec: EnvSpec) -> wrapper_state.WrapperState:
    state = wrapper_state.WrapperState(env)
    state.set(wrapper_state.unpack(spec.statistics))
    if spec.frozen and spec.statistics:
        state.freeze()
    return state
