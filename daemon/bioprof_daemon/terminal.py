"""Text for a terminal."""

from typing import Any


def readable(event: dict[str, Any]) -> str:
    """One line for a terminal. Control characters in a name can't move the cursor."""
    what = event.get("label") or f"unknown (group {event['group']}, nearest {event['nearest']})"
    what += f" + {event['also']}" if event["also"] else ""
    where = f"{event['file']} at {event['offset_s']:g} s" if event["file"] else event["source"]
    return harmless(f"{event['start']}  {what}  {event['knownness']:+.1f}  {where}")


def harmless(text: str) -> str:
    return "".join(character if character.isprintable() else repr(character)[1:-1] for character in text)
