# @package _global_
# data-efficient Rainbow, for Atari 100k (van Hasselt et al. 2019)
defaults: [rainbow, _self_]
recipe: data_efficient
steps: 100_000
envs: 1
warmup: 1600
lr: 1e-4
n_step: 20
update_every: 1
target_every: 2000
network: {trunk: data_efficient, hidden: 256}
beta: {steps: 100_000}
snapshot: {every: 25_000}
eval: {every: 50_000}
