# the trunk of Clark et al. 2025, which expects frames of 84x84
trunk: impala
hidden: 512
layers: 1
