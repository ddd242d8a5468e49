"""Layers that have compiled loops for a CPU beside their plain PyTorch form."""
