"""Save a shipped agent's play, screen by screen, so that a new agent can learn from it.

python teach_by_agent.py Qbert
python -m agent train env=Qbert demonstrations=Qbert-play steps=100k
"""

import sys

import agent
from agent.memory import Replay


def record(game: str, steps: int = 20_000) -> Replay:
    teacher = agent.load(f"pretrained/{game}")
    env = teacher.make_env()
    memory = Replay(steps, env.observation_space.shape, stack=1, frames="compressed")
    over = True
    for step in range(steps):
        if over:
            teacher.reset()
            screen, info = env.reset(seed=step)
            memory.add([screen], [0], [0], [True], [False])
            over = False
        else:
            action, lives = teacher.act(screen), info["lives"]
            screen, reward, ended, cut, info = env.step(action)
            memory.add([screen], [action], [reward], [False], [ended or info["lives"] < lives])
            over = ended or cut
    return memory


if __name__ == "__main__":
    record(sys.argv[1]).save(f"{sys.argv[1]}-play")
