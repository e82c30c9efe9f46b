"""Where stored events go."""
