"""Text for a terminal."""

from typing import Any


def readable(event: dict[str, Any]) -> str:
    """One line for a terminal. Control characters in a name can't move the cursor."""
    if event.get("review") in ("confirmed", "corrected"):
        what = f"{event['label']} ({event['review']}; the model said {event['model_label']})"
    elif event["event"] == "retracted":
        what = "taken back, because the file went on"
    elif event["event"] == "detection":
        what = f"{event['label']} {event['score']:.2f}"
    else:
        hint = (
            f"; the model suggests {event['suggestion']}, {event['suggestion_score']:.2f}"
            if event["suggestion"]
            else ""
        )
        what = f"unknown (group {event['group']}{hint})"
    where = f"{event['file']} at {event['offset_s']:g} s" if event["file"] else event["source"]
    return harmless(f"{event['start']}  {what}  {where}")


def harmless(text: str) -> str:
    return "".join(character if character.isprintable() else repr(character)[1:-1] for character in text)
