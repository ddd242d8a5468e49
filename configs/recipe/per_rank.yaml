# @package _global_
# prioritized replay, by rank (Schaul et al. 2016)
defaults: [per, _self_]
recipe: per_rank
beta: {start: 0.5}
memory: {sampler: rank, alpha: 0.7}
