# @package _global_
# the default for pixels: real skill in minutes on a CPU
recipe: quick
steps: 1_000_000
envs: 16
warmup: 4000
lr: 1e-3
lr_decay: {share: 0.2}
batch_size: 64
n_step: 3
update_every: 16
target_every: 50
ema: 0.005
log_every: 5000
game: {height: 42, width: 40}  # whole ratios of the screen, which resize fastest
network: {trunk: motion, hidden: 256, layers: 2, layer_norm: true, dueling: true, streams: shared}
loss: {kind: histogram, low: -26, high: 26, action_gap: 0.5, shift: 3}
epsilon: {start: 1, end: 0.01, steps: 30_000}
beta: {start: 0.4, end: 0.4}
memory: {capacity: 500_000, sampler: proportional, alpha: 0.5}
snapshot: {every: 100_000}
eval: {every: 250_000}
beyond_atari:  # rewards may have any scale, and their sizes matter
  clip_rewards: false
  scale_rewards: true
  actor: ema
  lr_decay: {share: 1}
  memory: {capacity: 200_000}  # colour frames are large
  loss: {low: -100, high: 100, action_gap: 0}
