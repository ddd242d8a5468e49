"""DQN in one file, in the style of CleanRL. Of this package it uses only the memory.

python dqn_with_recorder.py
"""

import copy

import gymnasium
import numpy as np
import torch
from torch import nn

from agent.memory import Recorder

ENVS = 8
TICKS = 5000
WARMUP = 1000
BATCH_SIZE = 128
TARGET_EVERY = 100

torch.manual_seed(0)
torch.set_num_threads(1)
random = np.random.default_rng(0)
envs = gymnasium.make_vec("CartPole-v1", ENVS, vectorization_mode="sync")
envs = Recorder(envs, capacity=50_000, n_step=3, gamma=0.99)
envs = gymnasium.wrappers.vector.RecordEpisodeStatistics(recorder := envs, buffer_length=20)
memory, actions_n = recorder.memory, int(envs.single_action_space.n)

q_network = nn.Sequential(
    nn.Flatten(),  # the memory gives stacks, here of one observation
    nn.Linear(envs.single_observation_space.shape[0], 128),
    nn.ReLU(),
    nn.Linear(128, 128),
    nn.ReLU(),
    nn.Linear(128, actions_n),
)
target_network = copy.deepcopy(q_network)
optimizer = torch.optim.Adam(q_network.parameters(), lr=1e-3)

envs.reset(seed=0)
for tick in range(1, TICKS + 1):
    epsilon = max(1 - 4 * tick / TICKS, 0.02)
    with torch.no_grad():
        greedy = q_network(torch.from_numpy(memory.current())).argmax(1).numpy()
    explores = random.random(ENVS) < epsilon
    envs.step(np.where(explores, random.integers(actions_n, size=ENVS), greedy))

    if len(memory) >= WARMUP:
        batch = memory.sample(BATCH_SIZE, beta=0.4 + 0.6 * tick / TICKS)
        obs, action, reward, discount, next_obs, weight = map(torch.from_numpy, batch[1:])
        with torch.no_grad():
            target = reward + discount * target_network(next_obs).amax(1)
        q = q_network(obs).gather(1, action[:, None]).squeeze(1)
        loss = (weight * nn.functional.huber_loss(q, target, reduction="none")).mean()
        optimizer.zero_grad()
        loss.backward()
        optimizer.step()
        memory.update_priorities(batch.id, (target - q).detach().numpy())

    if tick % TARGET_EVERY == 0:
        target_network.load_state_dict(q_network.state_dict())
    if tick % 1000 == 0:
        print(f"Step {tick * ENVS:,}: mean score {np.mean(envs.return_queue):.1f}")
envs.close()
