"""From an unknown sound to a named one: groups, clips, labels, teaching and the page."""
