# @package _global_
# learn from memory.load alone, conservatively (CQL, Kumar et al. 2020)
recipe: offline
steps: null
updates: 20_000
loss: {conservative: 0.1, action_gap: 0}
memory: {sampler: uniform}
log_every: 500
snapshot: {every: 10_000}
eval: {every: 10_000}
without_screens:
  loss: {conservative: 1}  # on Pong, so strong a penalty scores below the data
