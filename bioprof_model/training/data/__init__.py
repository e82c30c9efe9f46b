"""From a folder of labelled audio to labelled windows."""
