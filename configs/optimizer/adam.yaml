# Adam, with Rainbow's epsilon
kind: adam
eps: 1.5e-4
