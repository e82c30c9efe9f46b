"""Whether each source is delivering sound. A change goes to the log and the metrics, and `bioprof status` shows it."""

import structlog

from bioprof_daemon.monitoring.metrics import Metrics

STATES = {
    "ok": "",
    "gone": "it can't be reached",
    "flat": "the signal is flat; check the microphone, its power and its mute switch",
    "clipping": "the signal is clipping; lower the gain",
}


class SourceStates:
    def __init__(self, metrics: Metrics) -> None:
        self._metrics = metrics
        self.by_source: dict[str, str] = {}

    def set(self, source: str, state: str, reason: str = "") -> None:
        if self.by_source.get(source) == state:
            return
        if state != "ok":
            structlog.get_logger().warning(f"source is {state}", source=source, reason=reason or STATES[state])
        elif source in self.by_source:
            structlog.get_logger().info("source is back", source=source)
        self.by_source[source] = state
        for name in STATES:
            self._metrics.source_state.labels(source, name).set(name == state)
