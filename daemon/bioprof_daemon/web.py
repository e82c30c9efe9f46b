"""The one HTTP port: /metrics, /healthz and the review page."""

import socket
import sqlite3

import flask
import prometheus_client
import waitress
from werkzeug.exceptions import HTTPException

from bioprof_daemon.health import Health
from bioprof_daemon.metrics import Metrics
from bioprof_daemon.review.access import guard_page, refuse_borrowed_names
from bioprof_daemon.review.page import blueprint
from bioprof_daemon.settings import Settings
from bioprof_daemon.store.database import Database
from bioprof_model.errors import BioprofError

_MAX_BODY_BYTES = 1 << 20
_HEADERS = {
    "Content-Security-Policy": "default-src 'self'; frame-ancestors 'none'; base-uri 'none'; form-action 'self'",
    "Cross-Origin-Resource-Policy": "same-origin",
    "Cross-Origin-Opener-Policy": "same-origin",
    "Referrer-Policy": "same-origin",
    "X-Content-Type-Options": "nosniff",
}


def listen(settings: Settings) -> socket.socket:
    """Take the port before the slow part of starting up."""
    family = socket.AF_INET6 if ":" in settings.host else socket.AF_INET
    try:
        return socket.create_server((settings.host, settings.metrics_port), family=family)
    except OSError as error:
        place = f"{settings.host} port {settings.metrics_port}"
        raise BioprofError(f"can't listen on {place} ({error.strerror}); choose another with --metrics-port") from error


def serve(listener: socket.socket, settings: Settings, db: Database, health: Health, metrics: Metrics | None) -> str:
    """Answer from a thread, and return the page's address."""
    app = create_app(settings, db, health, metrics)
    server = waitress.create_server(
        app, sockets=[listener], threads=6, max_request_body_size=_MAX_BODY_BYTES, clear_untrusted_proxy_headers=False
    )
    health.spawn("http", server.run)
    host, port = listener.getsockname()[:2]
    return f"http://{'127.0.0.1' if host in ('0.0.0.0', '::') else f'[{host}]' if ':' in host else host}:{port}/"


def create_app(settings: Settings, db: Database, health: Health, metrics: Metrics | None) -> flask.Flask:
    app = flask.Flask(__name__, static_folder=None)
    page = blueprint(settings, db, health)
    page.before_request(lambda: guard_page(settings))
    app.register_blueprint(page)
    app.before_request(lambda: refuse_borrowed_names(settings))

    @app.after_request
    def add_headers(response: flask.Response) -> flask.Response:
        response.headers.update(_HEADERS)
        response.headers.setdefault("Cache-Control", "no-store")
        return response

    @app.errorhandler(HTTPException)
    @app.errorhandler(BioprofError)
    def explain(error: Exception) -> tuple[str, int, dict[str, str]]:
        text, status = (error.description, error.code) if isinstance(error, HTTPException) else (str(error), 400)
        return f"{text}\n", status or 500, {"Content-Type": "text/plain; charset=utf-8"}

    @app.errorhandler(sqlite3.OperationalError)
    @app.errorhandler(OSError)
    def explain_disk(error: Exception) -> tuple[str, int, dict[str, str]]:
        return (
            f"the store failed ({error}); check that its disk has room\n",
            503,
            {"Content-Type": "text/plain; charset=utf-8"},
        )

    if metrics:

        @app.get("/metrics")
        def exposition() -> flask.Response:
            text = prometheus_client.generate_latest(metrics.registry)
            return flask.Response(text, content_type="text/plain; version=0.0.4; charset=utf-8")

        @app.get("/healthz")
        def healthz() -> flask.Response:
            problem = health.problem(settings.stall_s)
            return flask.Response(f"{problem or 'ok'}\n", 503 if problem else 200, mimetype="text/plain")

    return app
