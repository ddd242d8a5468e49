"""The Q-network, and the trunks and layers that it is made of."""
