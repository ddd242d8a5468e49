# Adam with decoupled weight decay, at BBF's strength
kind: adam
eps: 1.5e-4
weight_decay: 0.1
