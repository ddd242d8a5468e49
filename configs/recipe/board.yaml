# @package _global_
# the default for small boards, such as MinAtar's and MiniGrid's
defaults: [vector, _self_]
recipe: board
steps: 300_000
envs: 16
warmup: 4000
batch_size: 64
n_step: 3
log_every: 5000
network: {trunk: board, hidden: 256}
epsilon: {end: 0.01, steps: 100_000, hold: 1}
beta: {steps: 300_000}
imitation: {steps: 100_000}
snapshot: {every: 100_000}
eval: {every: 100_000}
