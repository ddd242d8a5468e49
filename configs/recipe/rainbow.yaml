# @package _global_
# Rainbow (Hessel et al. 2018)
recipe: rainbow
steps: 50_000_000
envs: 4
warmup: 20_000
lr: 6.25e-5
batch_size: 32
n_step: 3
update_every: 4
target_every: 2000  # updates: 8,000 steps
network: {trunk: nature, hidden: 512, dueling: true, noisy: true, sigma: 0.1}
loss: {kind: categorical, atoms: 51, low: -10, high: 10, double: true}
optimizer: {kind: adam, eps: 1.5e-4, clip: 10}
epsilon: {start: 0, end: 0}
beta: {start: 0.4, end: 1, steps: 50_000_000}
memory: {capacity: 1_000_000, sampler: proportional, alpha: 0.5}
eval: {epsilon: 0.001}
