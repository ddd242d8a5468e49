# @package _global_
# the default for observations that are not images, such as CartPole-v1
recipe: vector
steps: 100_000
envs: 8
warmup: 1000
lr: 1e-3
batch_size: 128
n_step: 5
clip_rewards: false
scale_rewards: true
update_every: 8
target_every: 50
ema: 0.005
log_every: 1000
game: {stack: 1}
network: {trunk: mlp, normalize: true, hidden: 128, layer_norm: true, dueling: true, streams: shared}
loss: {kind: scalar, double: true}
optimizer: {clip: 10}
epsilon: {start: 1, end: 0.05, steps: 20_000, hold: 100}
beta: {start: 0.4, end: 1, steps: 100_000}
memory: {capacity: 100_000, sampler: proportional, alpha: 0.5}
imitation: {steps: 30_000}
snapshot: {every: 50_000}
eval: {every: 25_000, epsilon: 0}
