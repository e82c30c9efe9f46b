"""From windows to stored events: hearing, deciding, grouping, and deciding again."""
