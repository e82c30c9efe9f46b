"""The review page, and the labels and lessons that it gives."""
