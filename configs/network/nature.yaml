# the trunk of Mnih et al. 2015, which expects frames of 84x84
trunk: nature
hidden: 512
layers: 1
