"""The SQLite store in the state folder."""
