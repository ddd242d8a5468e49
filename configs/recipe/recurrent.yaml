# @package _global_
# carry a state through the episode, for tasks that need memory (after R2D2, Kapturowski et al. 2019)
recipe: recurrent
network: {recurrent: true}
memory: {sequence: 16}
batch_size: 128
update_every: 32
without_screens:
  steps: 200_000
  envs: 16
  batch_size: 512
  n_step: 3
  game: {stack: 2}  # a small change from step to step is hard to find through the state
  epsilon: {hold: 1}
