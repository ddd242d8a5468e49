"""From the keys given to `train` to a checked plan. Start at `start.make_plan`."""
