# the trunk of van Hasselt et al. 2019, which expects frames of 84x84
trunk: data_efficient
hidden: 256
layers: 1
