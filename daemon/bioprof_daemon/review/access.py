"""Who may use the HTTP port."""

import hashlib
import hmac
import ipaddress
from urllib.parse import unquote_to_bytes, urlsplit

import flask
from werkzeug.wrappers import Response

from bioprof_daemon.settings import Settings

_COOKIE = "bioprof"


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
