"""An Atari agent's score under `eval`, in Gymnasium's own environment, and there as ONNX."""

import argparse
import tempfile
from collections import deque
from collections.abc import Callable
from pathlib import Path
from statistics import fmean, stdev

import gymnasium
import numpy as np
import onnxruntime

import agent
import benchlib
from agent.checkpoint import snapshots

Actor = Callable[[np.ndarray, bool], int]  # from a screen, and whether it is an episode's first


def loaded(checkpoint: str) -> Actor:
    player = agent.load(checkpoint)

    def act(screen: np.ndarray, first: bool) -> int:
        if first:
            player.reset()
        return player.act(screen)

    return act


def exported(checkpoint: str) -> Actor:
    options = onnxruntime.SessionOptions()
    options.intra_op_num_threads = 1
    with tempfile.TemporaryDirectory() as folder:
        benchlib.run_agent("export", f"checkpoint={checkpoint}", f"to={folder}/agent.onnx")
        session = onnxruntime.InferenceSession(Path(folder, "agent.onnx"), options)
    screens: deque[np.ndarray] = deque(maxlen=session.get_inputs()[0].shape[1])

    def act(screen: np.ndarray, first: bool) -> int:
        screens.extend([0 * screen] * screens.maxlen * first + [screen])
        return int(session.run(None, {"screens": np.array([screens])})[0].argmax())

    return act


def play(game: str, act: Actor, seed: int) -> float:
    """With `eval`'s one random action in 1,000."""
    env, random = gymnasium.make(f"ale_py:ALE/{game}-v5"), np.random.default_rng(seed)
    screen = env.reset(seed=seed)[0]
    score = 0.0
    first = True
    over = False
    while not over:
        action = act(screen, first)
        action = random.integers(env.action_space.n) if random.random() < 0.001 else action
        screen, reward, terminated, truncated, _ = env.step(action)
        score, first, over = score + reward, False, terminated or truncated
    return score


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("checkpoint")
    parser.add_argument("--episodes", type=int, default=30)
    parser.add_argument("--no-onnx", action="store_true")
    options = parser.parse_args()
    checkpoint, count = options.checkpoint, options.episodes
    game = snapshots.find(checkpoint, "checkpoint").info.name
    scores = {"eval": agent.evaluate(checkpoint, episodes=count).scores}
    for name, make in list({"stock": loaded, "ONNX": exported}.items())[: 2 - options.no_onnx]:
        act = make(checkpoint)
        scores[name] = [play(game, act, seed) for seed in range(count)]
    rows = [[name, fmean(each), stdev(each) / count**0.5] for name, each in scores.items()]
    benchlib.print_table([game, "mean", "standard error"], rows)


if __name__ == "__main__":
    main()
