"""What an event gets on its way to the store: its group, clip and alert."""
