# @package _global_
# DQN (Mnih et al. 2015)
recipe: nature
steps: 50_000_000
envs: 4
warmup: 50_000
lr: 2.5e-4
batch_size: 32
update_every: 4
target_every: 2500  # updates: 10,000 steps
network: {trunk: nature, hidden: 512}
optimizer: {kind: rmsprop, eps: 9.765625e-6}  # 0.01 / 32², since the loss is a mean
epsilon: {start: 1, end: 0.1, steps: 1_000_000}
memory: {capacity: 1_000_000, sampler: uniform}
eval: {epsilon: 0.05}
