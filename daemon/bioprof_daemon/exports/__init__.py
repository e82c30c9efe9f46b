"""Stored results as the tables that other programs read."""
