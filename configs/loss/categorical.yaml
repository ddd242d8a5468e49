# C51 (Bellemare et al. 2017)
kind: categorical
atoms: 51
low: -10
high: 10
munchausen: false
