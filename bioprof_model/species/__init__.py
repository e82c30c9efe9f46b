"""BirdNET's species: their names, and which to expect at a place."""
