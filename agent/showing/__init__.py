"""Showing an agent to people: playing beside it, and a reel of its ages."""
