"""One episode after another: the time steps that they make, and going back into one."""

import copy
import zlib
from collections.abc import Sequence
from contextlib import suppress
from typing import NamedTuple

import numpy as np

from agent.core.state import State
from agent.envs import catalog, making
from agent.envs.atari import AtariGame
from agent.envs.spec import EnvSpec

IDLE, RESTART = -1, -2  # in place of an action: do nothing; give up this episode for a new one


class TimeStep(NamedTuple):
    """What one step showed, with one entry per environment."""

    frame: np.ndarray
    reward: np.ndarray
    first: np.ndarray
    terminal: np.ndarray
    over: np.ndarray  # the episode was terminated or truncated, so the next step starts another
    episode: np.ndarray
    score: np.ndarray
    length: np.ndarray
    lives: np.ndarray
    screen: np.ndarray  # outside training, a checksum of Atari's whole screen; else 0


def fingerprint(frame: np.ndarray, score: float, lives: float, over: bool) -> list[float]:
    return [zlib.crc32(frame.tobytes()), float(score), int(lives), bool(over)]


class Emulator:
    """One environment, which starts its next episode by itself and can replay the current one."""

    def __init__(self, spec: EnvSpec, seed: Sequence[int], render: bool = False) -> None:
        assert spec.layout is not None
        self._spec = spec
        self._seed = list(seed)
        self.env = catalog.make_env(spec, self._episode_seed(0), render)
        self.mark: State = {}  # of the current episode's start
        self._episode = self._length = self._lives = 0
        self._over = True
        self._frame = spec.layout.blank_frame(spec.height, spec.width)

    def step(self, action: int) -> tuple[np.ndarray, list[float]]:
        """The frame, and the other fields of `TimeStep` in order."""
        reward, terminal = 0.0, False
        first = action != IDLE and (self._over or action == RESTART)
        if first:
            self._episode += 1
            self.mark = self.env.mark()
            self._start()
        elif action != IDLE:
            reward, terminal = self._act(action)
        progress = [self._episode, self.env.score, self._length, self._lives, self._checksum()]
        return self._frame, [reward, first, terminal, self._over, *progress]

    def replay(self, history: State) -> bool:
        """Play the episode so far again. If that ends elsewhere, return False and start anew.

        A copy of an emulator's state is not enough: it lacks the sticky action, and some games
        go another way from it.
        """
        self._episode = history["number"]
        if not self._episode:
            return True
        if self.env.rewind(copy.deepcopy(history["mark"])):
            self._start()
            for action in history["actions"].tolist():
                if not self._over:
                    self._act(action)
            reached = fingerprint(self._frame, self.env.score, self._lives, self._over)
            if reached == history["fingerprint"]:
                return True
        self._over = True
        return False

    def _checksum(self) -> int:
        if not (self._spec.frozen and isinstance(self.env, AtariGame)):
            return 0
        return zlib.crc32(self.env.ale.getScreen().data)

    def _episode_seed(self, number: int) -> int:
        return int(np.random.SeedSequence([*self._seed, number]).generate_state(1)[0])

    def _start(self) -> None:
        self._frame = self.env.reset(self._episode_seed(self._episode))
        self._length = 0
        self._lives = self.env.lives()
        self._over = False

    def _act(self, action: int) -> tuple[float, bool]:
        self._frame, reward, terminated, truncated = self.env.step(action)
        self._length += 1
        self._over = terminated or truncated or self._length >= self._spec.max_steps
        lives_before = self._lives
        self._lives = self.env.lives()
        lost_life = self._spec.life_loss and self._lives < lives_before
        return reward, terminated or lost_life or self.env.ended_return


class Group:
    """Several emulators in one process. Requests and replies are state trees."""

    def __init__(self, spec: EnvSpec, seeds: list[list[int]], render: bool = False) -> None:
        self._spec = spec
        self._foreign = making.is_foreign(spec)
        self._render = render
        with catalog.running(spec):
            self.emulators = [Emulator(spec, seed, render) for seed in seeds]

    def serve(self, request: State) -> State:
        with catalog.running(self._spec, self._foreign):
            if "mark" in request:
                return {"mark": self.emulators[0].env.mark()}
            if "histories" in request:
                pairs = zip(self.emulators, request["histories"], strict=True)
                return {"replayed": [each.replay(history) for each, history in pairs]}
            pairs = zip(self.emulators, request["actions"], strict=True)
            frames, numbers = zip(*(each.step(action) for each, action in pairs), strict=True)
        firsts = [first for _, first, *_ in numbers]
        marks = [each.mark for each, first in zip(self.emulators, firsts, strict=True) if first]
        reply = {"frames": np.stack(frames), "numbers": np.array(numbers, float), "marks": marks}
        if self._spec.gives_raw:
            reply["raw"] = [each.env.raw() for each in self.emulators]
        if self._render:
            reply["renders"] = [each.env.renders for each in self.emulators]
            for each in self.emulators:
                each.env.renders = []
        return reply

    def close(self) -> None:
        for each in self.emulators:
            with suppress(Exception):  # it may be the one that failed
                each.env.close()
