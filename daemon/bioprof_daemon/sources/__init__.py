"""Where windows come from: folders, microphones and streams."""
