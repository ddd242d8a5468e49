"""Stable-Baselines3's DQN on Breakout, with its own replay buffer and with ours."""

import argparse
import tempfile
import time
from pathlib import Path
from statistics import median

import ale_py  # noqa: F401  (registers the games)
import torch
from stable_baselines3 import DQN
from stable_baselines3.common import buffers
from stable_baselines3.common.env_util import make_atari_env
from stable_baselines3.common.vec_env import VecFrameStack

import benchlib
from agent.memory.sb3 import ReplayBuffer

BUFFERS = {"theirs": buffers.ReplayBuffer, "ours": ReplayBuffer}


def make_model(buffer: type, steps: int) -> DQN:
    env = VecFrameStack(make_atari_env("BreakoutNoFrameskip-v4", n_envs=4, seed=0), 4)
    # An update for each step of the four emulators, as in the `nature` recipe.
    settings = {"buffer_size": steps, "learning_starts": 200, "train_freq": 1, "seed": 0}
    return DQN("CnnPolicy", env, replay_buffer_class=buffer, device="cpu", **settings)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--steps", type=int, default=2000)
    parser.add_argument("--rounds", type=int, default=3)
    options = parser.parse_args()
    rates, sizes, weights = {name: [] for name in BUFFERS}, {}, {}
    for _ in range(options.rounds):  # in turns, so that a busy machine slows both alike
        for name, buffer in BUFFERS.items():
            model, start = make_model(buffer, options.steps), time.perf_counter()
            model.learn(options.steps)
            rates[name].append(options.steps / (time.perf_counter() - start))
            weights[name] = torch.nn.utils.parameters_to_vector(model.q_net.parameters())
            with tempfile.TemporaryDirectory() as scratch:
                model.save_replay_buffer(path := Path(scratch, "buffer.pkl"))
                sizes[name] = path.stat().st_size / options.steps
    table = [[name, median(rates[name]), f"{sizes[name]:,.0f}"] for name in BUFFERS]
    benchlib.print_table(["buffer", "steps/s", "saved bytes a transition"], table)
    print(f"\nThe same weights: {torch.equal(*weights.values())}")


if __name__ == "__main__":
    main()
