"""The object that `agent.load` returns."""

import dataclasses
import sys
import warnings
from typing import Any

import gymnasium
import numpy as np

from agent import config
from agent.checkpoint import build, interface, sharing, snapshots, trust, weights
from agent.config.keys import Values
from agent.core.errors import UserError
from agent.envs import consoles, making, masks, names
from agent.envs.layout import Framer
from agent.envs.spec import EnvInfo
from agent.envs.whole_episodes import as_number
from agent.learning import policy
from agent.learning.actor import Actor


class _Skipping(gymnasium.Wrapper[Any, Any, Any, Any]):
    def __init__(self, env: making.GymnasiumEnv, frames: int, info: EnvInfo) -> None:
        super().__init__(env)
        self._frames = frames
        self._info = info

    def step(self, action: Any) -> Any:
        total, layout, choices = 0.0, self._info.layout, self._info.choices
        for _ in range(self._frames):
            observation, reward, terminated, truncated, info = self.env.step(action)
            total += as_number(reward)
            mask = (
                masks.read(layout.mask_source, observation, info, self.env) if layout.mask else None
            )
            allowed = masks.allowed(choices, mask)
            may = allowed is None or allowed[choices.index(action)]
            if terminated or truncated or not may:
                break
        return observation, total, terminated, truncated, info


class _MaskInInfo(gymnasium.Wrapper[Any, Any, Any, Any]):
    def reset(self, **options: Any) -> Any:
        return self._with_mask(self.env.reset(**options))

    def step(self, action: Any) -> Any:
        return self._with_mask(self.env.step(action))

    def _with_mask(self, result: Any) -> Any:
        return *result[:-1], result[-1] | {
            "action_mask": masks.read(masks.METHOD, None, None, self.env)
        }


class Player:
    """Plays greedily. Call `reset` at the start of each episode, then `act` once per agent step."""

    def __init__(self, snapshot: snapshots.Snapshot, device: str, named: Values) -> None:
        sharing.supply(snapshot, named, sharing.NETWORK)
        trust.require_named(snapshot.folder, snapshot.settings, trust.NETWORK, named)
        self._snapshot = snapshot
        self._folder = snapshot.folder
        self._named = named
        self._settings = snapshot.settings
        self._info = snapshot.info
        self.network = weights.load_network(snapshot, device)
        game = self._settings.game
        self._framer = Framer(self._info.layout, game.height, game.width)
        self._actor = Actor(policy.of(self.network), build.stacker(self._settings, self._info, 1))
        self._q: np.ndarray | None = None
        self._checked_env = False

    def reset(self) -> None:
        self._q = None

    def act(self, observation: Any, info: dict[str, Any] | None = None) -> Any:
        """The action for the environment's own observation. `info` may hold its action mask."""
        first, layout = self._q is None, self._info.layout
        mask = masks.read(layout.mask_source, observation, info) if layout.mask else None
        try:
            mask = masks.allowed(self._info.choices, mask)
            frame = self._framer.frame(observation, mask, first)
        except (ValueError, KeyError, IndexError, TypeError) as error:
            hint = "make_env() gives an environment that fits"
            raise UserError(f"This agent cannot read the observation: {error}. {hint}.") from None
        self._say_what_is_missing(mask)
        self._actor.see(frame[None], np.array([first]))
        self._q = q = self._actor.q_values()[0]
        return self._info.choices.value(int(q.argmax()))

    def q_values(self) -> np.ndarray:
        """Of the last `act`, one for each action."""
        if self._q is None:
            raise UserError("There are no Q-values yet. Call act first.")
        return self._q

    def make_env(self, **keywords: Any) -> gymnasium.Env[Any, Any]:
        """An environment in which `act` sees just what training saw."""
        given = self._named | config.flatten({"env_kwargs": keywords})
        settings = sharing.supplied(self._settings, given, sharing.ENVIRONMENT, self._folder)
        if not settings.has_env:
            settings = interface.with_env(self._snapshot, self._named)
        module, _, env_id = settings.env.rpartition(":")
        registered = any(names.same_game(env_id, known) for known in gymnasium.registry)
        is_ours = registered and module in sys.modules and not env_id.endswith(names.FACTORY)
        imported = {"env": settings.env} if is_ours else {}
        typed = self._named["env"]
        named = self._named | {"env": typed and names.spelt_as(typed, settings.env)} | imported
        trust.require_named(self._folder, settings, trust.ENVIRONMENT, named)
        settings = settings.model_copy(update={"env": names.to_run(typed, settings.env)})
        self._checked_env = self._info.kind == "atari"
        spec = build.env_spec(settings, self._info)
        if self._info.kind == "atari" and "repeat_action_probability" in keywords:
            spec = dataclasses.replace(spec, sticky=keywords.pop("repeat_action_probability"))
        env = making.wrap(making.make_bare(spec, **keywords), spec.wrappers)
        making.restore_statistics(env, spec)
        if consoles.holds_one(env):
            consoles.let_start_through(env, self._info.actions)
        env = (
            _Skipping(env, spec.skip, self._info)
            if spec.skip > 1 and self._info.kind != "atari"
            else env
        )
        return _MaskInInfo(env) if self._info.layout.mask_source == masks.METHOD else env

    def _say_what_is_missing(self, mask: np.ndarray | None) -> None:
        checked = self._checked_env
        self._checked_env = True
        layout, pooled = self._info.layout, self._settings.game.max_pool
        if checked:
            return
        if layout.mask and mask is None:
            warnings.warn(
                "This agent obeys action masks. Call act(observation, info).", stacklevel=3
            )
        elif self._info.kind == "atari" and (pooled or (layout.view and layout.view.hidden)):
            warnings.warn(
                "This agent was trained on each step's last two screens, since objects may "
                "flicker. A stock ALE environment shows only the last, and hides those objects. "
                "make_env() shows them.",
                stacklevel=3,
            )


def load_player(keys: Values, device: str) -> Player:
    asked = config.validate(config.Eval, keys | {"device": device})
    return Player(snapshots.find(asked.checkpoint, "checkpoint"), device, config.values(asked))
