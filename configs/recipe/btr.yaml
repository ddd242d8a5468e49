# @package _global_
# Beyond The Rainbow (Clark et al. 2025); wants a GPU
recipe: btr
steps: 50_000_000
envs: 64
sticky: 0.25
warmup: 200_000
lr: 1e-4
batch_size: 256
gamma: 0.997
n_step: 3
update_every: 64
target_every: 500
log_every: 20_000
game: {life_loss: false}
network: {trunk: impala, hidden: 512, dueling: true, noisy: true, sigma: 0.5}
loss: {kind: quantile, quantiles: 8, munchausen: true, tau: 0.03, alpha: 0.9}
optimizer: {kind: adam, eps: 1.95e-5, clip: 10}
epsilon: {start: 1, end: 0.01, steps: 2_000_000, shape: exponential, off_after: 25_000_000}
beta: {start: 0.2, end: 0.2}
memory: {capacity: 1_048_576, sampler: proportional, alpha: 0.2}
snapshot: {every: 1_000_000}
eval: {every: 2_000_000}
