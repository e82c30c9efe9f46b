"""From labelled audio to a bundle and its reports."""

SEED = 26
