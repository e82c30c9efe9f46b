"""The subcommands of `bioprof`."""
