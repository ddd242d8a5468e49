"""From keys to a finished run: plan, launch, the loop, and what goes on around it."""
