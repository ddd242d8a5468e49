# DeepMind's centred RMSProp
kind: rmsprop
eps: 9.765625e-6
