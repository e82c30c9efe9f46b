"""Plumbing that the model and the daemon share."""
