"""What any long-running program needs: threads, a log, and ways to talk to its host."""
