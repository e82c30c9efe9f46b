"""The two ways to learn from labelled windows, and the check of a faster precision."""
