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
  batch_size: 256
  target_every: 20
  n_step: 3
  epsilon: {hold: 1}
