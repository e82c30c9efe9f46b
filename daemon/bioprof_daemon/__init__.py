"""The daemon and its commands: source -> Window -> Verdict -> Event -> store -> outputs."""
