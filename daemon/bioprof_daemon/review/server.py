"""The one HTTP port, with /metrics, /healthz and the review page, and who may use it."""

import hashlib
import hmac
import ipaddress
import socket
import sqlite3
from urllib.parse import unquote_to_bytes, urlsplit

import flask
import prometheus_client
import waitress
from werkzeug.exceptions import HTTPException
from werkzeug.wrappers import Response

from bioprof_daemon.config.settings import Settings
from bioprof_daemon.monitoring.metrics import Metrics
from bioprof_daemon.process.health import Health
from bioprof_daemon.process.threads import Threads
from bioprof_daemon.review.page import blueprint
from bioprof_daemon.store.database import Database
from bioprof_model.errors import BioprofError

_COOKIE = "bioprof"
_MAX_BODY_BYTES = 1 << 20
_HEADERS = {
    "Content-Security-Policy": "default-src 'self'; frame-ancestors 'none'; base-uri 'none'; form-action 'self'",
    "Cross-Origin-Resource-Policy": "same-origin",
    "Cross-Origin-Opener-Policy": "same-origin",
    "Referrer-Policy": "same-origin",
    "X-Content-Type-Options": "nosniff",
}


def refuse_borrowed_names(settings: Settings) -> None:
    """A website can point its own name at 127.0.0.1, and then read as if it were us."""
    if _is_loopback(settings.host) and not settings.review_token and not _is_loopback(_requested_host()):
        flask.abort(403, "open this page as localhost or 127.0.0.1, or set review_token")


def guard_page(settings: Settings) -> Response | None:
    request = flask.request
    is_foreign = request.headers.get("Sec-Fetch-Site", "same-origin") not in ("same-origin", "none")
    is_foreign |= bool(request.origin) and urlsplit(request.origin or "").netloc != request.host
    if is_foreign and (request.path, request.method) != ("/", "GET"):
        flask.abort(403, "other websites may not use this page")
    if request.method == "POST" and not request.is_json:  # which a form on another site can't send
        flask.abort(415, "send JSON")
    if not settings.review_token:
        is_proxied = "X-Forwarded-For" in request.headers or "Forwarded" in request.headers
        if is_proxied or not (_is_loopback(request.remote_addr or "") and _is_loopback(_requested_host())):
            flask.abort(403, "the review page answers only on this machine, unless review_token is set")
        return None
    token = settings.review_token.get_secret_value().encode()
    cookie = hmac.new(token, b"cookie", hashlib.sha256).hexdigest()
    # In an address a + means a space, but whoever pastes a token there means the + itself.
    typed = request.args.get("token", "").encode(), unquote_to_bytes(request.query_string.partition(b"token=")[2])
    if request.path == "/" and any(hmac.compare_digest(own, token) for own in typed):
        # A redirect keeps the part of the address after #, which says what to show.
        response, is_https = flask.redirect("./", 303), request.headers.get("X-Forwarded-Proto") == "https"
        response.set_cookie(_COOKIE, cookie, 365 * 86400, secure=is_https, httponly=True, samesite="Lax")
        return response
    offered = request.headers.get("Authorization", "").removeprefix("Bearer ").encode()
    if not (
        hmac.compare_digest(request.cookies.get(_COOKIE, "").encode(), cookie.encode())
        or hmac.compare_digest(offered, token)
    ):
        flask.abort(401, "add ?token= and the station's review_token to this address, once")
    return None


def _requested_host() -> str:
    return urlsplit(f"//{flask.request.host}").hostname or ""


def _is_loopback(host: str) -> bool:
    try:
        return host == "localhost" or ipaddress.ip_address(host).is_loopback
    except ValueError:
        return False


def listen(settings: Settings) -> socket.socket:
    """Take the port before the slow part of starting up."""
    family = socket.AF_INET6 if ":" in settings.host else socket.AF_INET
    try:
        return socket.create_server((settings.host, settings.metrics_port), family=family)
    except OSError as error:
        place = f"{settings.host} port {settings.metrics_port}"
        raise BioprofError(f"can't listen on {place} ({error.strerror}); choose another with --metrics-port") from error


def serve(
    listener: socket.socket, settings: Settings, db: Database, threads: Threads, health: Health, metrics: Metrics | None
) -> str:
    """Answer from a thread, and return the page's address."""
    app = create_app(settings, db, health, metrics)
    server = waitress.create_server(
        app, sockets=[listener], threads=6, max_request_body_size=_MAX_BODY_BYTES, clear_untrusted_proxy_headers=False
    )
    threads.spawn("http", server.run)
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
