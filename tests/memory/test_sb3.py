"""Our buffer against Stable-Baselines3's own, inside their algorithms."""

import functools
from pathlib import Path

import ale_py
import gymnasium
import numpy as np
import pytest
import torch
from gymnasium import spaces, wrappers
from stable_baselines3 import DQN, SAC
from stable_baselines3.common.env_util import make_atari_env, make_vec_env
from stable_baselines3.common.vec_env import VecFrameStack, VecNormalize

from agent.memory.sb3 import ReplayBuffer

gymnasium.register_envs(ale_py)


def as_dict(env):
    space = spaces.Dict(state=env.observation_space, side=spaces.Discrete(2))
    return wrappers.TransformObservation(
        env, lambda obs: {"state": obs, "side": int(obs[0] > 0)}, space
    )


def short(name, wrapper=None):
    return make_vec_env(name, 2, wrapper_class=wrapper, env_kwargs={"max_episode_steps": 15})


CASES = {
    "breakout": (
        DQN,
        "CnnPolicy",
        lambda: VecFrameStack(make_atari_env("BreakoutNoFrameskip-v4", 2), 4),
    ),
    "normalised": (SAC, "MlpPolicy", lambda: VecNormalize(VecFrameStack(short("Pendulum-v1"), 3))),
    "dict": (DQN, "MultiInputPolicy", lambda: short("CartPole-v1", as_dict)),
    "three steps": (
        functools.partial(DQN, n_steps=3, gamma=0.9),
        "MlpPolicy",
        lambda: VecFrameStack(short("CartPole-v1"), 2),
    ),
    "discrete": (DQN, "MlpPolicy", lambda: short("FrozenLake-v1")),
    "repeated padding": (
        DQN,
        "MlpPolicy",
        lambda: short("CartPole-v1", lambda env: wrappers.FrameStackObservation(env, 3)),
    ),
}


def trained(case, buffer):
    algorithm, policy, make = CASES[case]
    keywords = {"buffer_size": 300, "learning_starts": 380, "batch_size": 4, "seed": 0}
    return algorithm(policy, make(), replay_buffer_class=buffer, device="cpu", **keywords).learn(
        400
    )


def sampled(model):
    np.random.seed(0)
    return model.replay_buffer.sample(1500, model.get_vec_normalize_env())[:5]


@pytest.mark.parametrize("case", CASES)
def test_the_same_transitions_and_weights_as_their_buffer(case):
    theirs, ours = trained(case, None), trained(case, ReplayBuffer)
    ours.save_replay_buffer("buffer.pkl")
    ours.load_replay_buffer("buffer.pkl")
    torch.testing.assert_close(sampled(ours), sampled(theirs), rtol=0, atol=0)
    torch.testing.assert_close(ours.policy.state_dict(), theirs.policy.state_dict(), rtol=0, atol=0)
    if case == "breakout":
        assert Path("buffer.pkl").stat().st_size < 300 * 1000
    assert ours.learn(16, reset_num_timesteps=False).replay_buffer.pos == 58
