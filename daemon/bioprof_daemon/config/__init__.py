"""What the user has set: the settings, and sites.csv."""
