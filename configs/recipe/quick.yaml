# @package _global_
# the default for pixels: real skill in minutes on a CPU
recipe: quick
steps: 1_000_000
envs: 16
warmup: 4000
lr: 1e-3
schedule: {lr: {share: 0.2, steps: 1_000_000}}
batch_size: 64
n_step: 3
update_every: 16
target_every: 50
ema: 0.01
actor: ema
soft_clip: true
log_every: 5000
sticky: 0.25
game: {view: centred, height: 42, width: 42, stack: 4, max_pool: false}
network: {trunk: motion, hidden: 256, layers: 2, layer_norm: true, dueling: true, streams: shared}
loss: {kind: histogram, atoms: 64, low: -128, high: 128, action_gap: 0.5, shift: 3}
epsilon: {start: 1, end: 0.01, steps: 30_000}
stalling: {cost: 3}
beta: {start: 0.4, end: 0.4}
memory: {capacity: 500_000, sampler: proportional, alpha: 0.5}
snapshot: {every: 100_000}
eval: {every: 250_000}
following_player:  # once the view is known to be centred
  game: {stack: 2}  # more frames add time, and no skill
  loss: {shift: 0}
beyond_atari:  # rewards may have any scale, and their sizes matter
  clip_rewards: false
  soft_clip: false
  scale_rewards: true
  sticky: 0
  game: {width: 40}  # whole ratios of most screens, which resize fastest
  schedule: {lr: {share: 1}}
  memory: {capacity: 200_000}  # colour frames are large
  loss: {atoms: 51, low: -100, high: 100, action_gap: 0}
