# IQN (Dabney et al. 2018)
kind: quantile
quantiles: 8
