"""One environment that is stepped by hand, with an agent's opinion of each position."""

from collections.abc import Callable
from contextlib import ExitStack

import numpy as np

from agent import config
from agent.checkpoint import build
from agent.envs.spec import EnvInfo
from agent.envs.vector import VectorEnv
from agent.training.evaluate import EVAL_STREAM
from agent.views.frame_info import FrameInfo

QFunction = Callable[[np.ndarray], np.ndarray]


class LiveGame:
    def __init__(
        self,
        stack: ExitStack,
        settings: config.Train,
        info: EnvInfo,
        seed: int,
        agent: QFunction | None,
    ) -> None:
        spec = build.env_spec(settings, info)
        self._envs = stack.enter_context(VectorEnv(spec, 1, [seed, EVAL_STREAM], 0, render=True))
        self._stacker, self._agent = build.stacker(settings, info, envs=1), agent
        self.over = False

    def step(self, action: int) -> FrameInfo:
        self._envs.send(actions := np.array([action]))
        step = self._envs.collect()
        self._stacker.add(step.frame, actions, step.reward, step.first, step.terminal)
        stacks, self.over = self._stacker.current(), bool(step.over[0])
        return FrameInfo(
            renders=self._envs.take_renders(0),
            stack=stacks[0],
            q=self._agent(stacks)[0] if self._agent else None,
            action=action,
            score=float(step.score[0]),
            lives=int(step.lives[0]),
            episode=int(step.episode[0]) - 1,
        )
