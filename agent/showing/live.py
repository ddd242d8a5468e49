"""One environment that is stepped by hand, with an agent's opinion of each position."""

from contextlib import ExitStack
from dataclasses import replace

import numpy as np

from agent import config
from agent.checkpoint import build
from agent.core.randomness import Stream
from agent.envs.emulator import TimeStep
from agent.envs.spec import EnvInfo
from agent.envs.vector import VectorEnv
from agent.exchange.recording import Recording
from agent.graphics.frame_info import FrameInfo
from agent.learning.actor import Actor, Policy


class LiveGame:
    """One environment that the agent plays step by step, for someone who watches."""

    def __init__(
        self,
        stack: ExitStack,
        settings: config.Train,
        info: EnvInfo,
        seed: int,
        policy: Policy | None,
        recording: Recording | None = None,
    ) -> None:
        spec = replace(build.env_spec(settings, info), gives_raw=bool(recording))
        self._recording = recording
        self._recorded = False
        self._envs = stack.enter_context(
            VectorEnv(spec, 1, [seed, Stream.EVALUATION], 0, render=True)
        )
        self._actor = policy and Actor(policy, build.stacker(settings, info, envs=1))
        self.over = False

    def step(self, action: int, by_person: bool = False) -> FrameInfo:
        recording = self._recording if by_person else None
        if recording and not self._recorded:
            recording.add(None, self._latest, self._envs.raw[0])
        self._envs.send(np.array([action]))
        step = self._envs.collect()
        self._latest: TimeStep = TimeStep(*(column[0] for column in step))
        if recording:
            recording.add(action, self._latest, self._envs.raw[0])
        self._recorded = bool(recording)
        self.over = bool(step.over[0])
        q = None
        stack = step.frame
        if self._actor:
            self._actor.see(step.frame, step.first)
            q, stack = self._actor.q_values()[0], self._actor.stacks[0]
        return FrameInfo(
            renders=self._envs.renders[0],
            stack=stack,
            q=q,
            action=action,
            score=float(step.score[0]),
            lives=int(step.lives[0]),
            episode=int(step.episode[0]) - 1,
        )
