"""The default recipe's update on a CPU, as a few compiled loops with no autograd."""
