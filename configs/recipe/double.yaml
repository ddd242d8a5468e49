# @package _global_
# Double DQN, tuned (van Hasselt et al. 2016)
defaults: [nature, _self_]
recipe: double
target_every: 7500  # updates: 30,000 steps
network: {shared_bias: true}
loss: {double: true}
epsilon: {end: 0.01}
eval: {epsilon: 0.01}
