"""Many runs: sweeps, and the statistics of their scores."""
