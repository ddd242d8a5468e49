# @package _global_
# Atari-5's five validation games, to tune on (Aitchison et al. 2023)
env: >-
  Assault, MsPacman, YarsRevenge, BankHeist, VideoPinball
