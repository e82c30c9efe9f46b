"""What a season of detections adds up to: for the page, the exports and the report."""
