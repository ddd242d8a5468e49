# Hydra's root. The keys and their defaults are in agent/config/schema.py.
defaults:
  - _self_
  - recipe: null
  - sweep: null
  - network: null
  - loss: null
  - optimizer: null
