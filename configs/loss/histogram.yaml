# HL-Gauss (Farebrother et al. 2024)
kind: histogram
atoms: 51
low: -100
high: 100
