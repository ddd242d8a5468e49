"""The `motion` trunk, and its compiled loops."""
