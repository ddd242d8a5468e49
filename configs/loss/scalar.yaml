# Huber's loss on one value (Mnih et al. 2015)
kind: scalar
