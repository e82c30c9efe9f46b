"""Whom we trust over TLS: this machine's authorities, and the user's own."""

import socket
import ssl
from pathlib import Path

from bioprof_model.errors import BioprofError, UsageError


def context(ca_file: Path | None) -> ssl.SSLContext:
    own = ssl.create_default_context()
    own.verify_flags &= ~ssl.VERIFY_X509_STRICT  # which would refuse most devices' home-made certificates
    if ca_file:
        try:
            own.load_verify_locations(ca_file)
        except OSError as error:
            raise UsageError(f"{ca_file} can't be read as PEM certificates; check `ca_file`") from error
    return own


def authorities(ca_file: Path | None) -> bytes:
    """The same as one PEM file, for FFmpeg, which doesn't know where this machine keeps them."""
    files: list[str | Path | None] = [ssl.get_default_verify_paths().cafile, ca_file]
    return b"\n".join(Path(file).read_bytes() for file in files if file)


def refusal(error: ssl.SSLCertVerificationError) -> str:
    reason = error.verify_message.rstrip(".")
    return f"its certificate is refused ({reason}); if it is your own, it must name this host, and be in `ca_file`"


def check_certificate(connection: socket.socket, host: str | None, ca_file: Path | None) -> None:
    """Nothing but the handshake is sent, and the connection is then closed."""
    try:
        context(ca_file).wrap_socket(connection, server_hostname=host).close()
    except ssl.SSLCertVerificationError as error:
        raise BioprofError(refusal(error)) from None
