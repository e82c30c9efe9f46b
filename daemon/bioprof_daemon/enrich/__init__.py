"""Between Verdict and Event, while a window's audio and embedding are in memory: its group, clip and alert."""
