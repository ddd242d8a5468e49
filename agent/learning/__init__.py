"""Objectives, optimisers, and the one learner that is made of them."""
