# @package _global_
# prioritized replay, proportional (Schaul et al. 2016)
defaults: [double, _self_]
recipe: per
lr: 6.25e-5
optimizer: {eps: 6.103515625e-7}  # a sixteenth of DQN's
beta: {start: 0.4, end: 1, steps: 50_000_000}
memory: {sampler: proportional, alpha: 0.6}
