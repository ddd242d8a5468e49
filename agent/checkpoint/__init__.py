"""A run on disk: its folder, its snapshots and their migrations, and the agent that they hold."""
