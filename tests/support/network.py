"""Made-up host names and certificates, and the proxies' variables, for servers on loopback."""

import os
import socket
import ssl
import subprocess

import pytest


@pytest.fixture(autouse=True)
def names(monkeypatch):
    """Addresses by name. Any other name is unknown, and no proxy or key comes from outside."""
    known, real = {"localhost": ["127.0.0.1"], "127.0.0.1": ["127.0.0.1"]}, socket.getaddrinfo

    def getaddrinfo(host, *arguments, **options):
        addresses = known.get(host.decode() if isinstance(host, bytes) else host)
        if addresses is None:
            raise socket.gaierror(socket.EAI_NONAME, "Name or service not known")
        addresses = addresses() if callable(addresses) else addresses
        return [found for each in addresses for found in real(each, *arguments, **options)]

    monkeypatch.setattr(socket, "getaddrinfo", getaddrinfo)
    for name in list(os.environ):
        if name.upper().endswith("_PROXY") or name.startswith(("OPENAI", "AZURE", "ANTHROPIC")):
            monkeypatch.delenv(name)
    return known


def make_certificate(folder, name):
    """The paths of a self-signed certificate for this machine, and of its key."""
    cert, key = folder / f"{name}.pem", folder / f"{name}.key"
    command = "openssl req -x509 -newkey ec -pkeyopt ec_paramgen_curve:P-256 -nodes"
    more = ["-subj", f"/CN={name}", "-addext", "subjectAltName=IP:127.0.0.1,IP:::1,DNS:localhost"]
    subprocess.run(
        [*command.split(), *more, "-out", cert, "-keyout", key], check=True, capture_output=True
    )
    return cert, key


def server_context(cert, key):
    context = ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER)
    context.load_cert_chain(cert, key)
    return context


@pytest.fixture
def trusted(tmp_path, monkeypatch):
    """A server's context, whose certificate the default settings trust."""
    cert, key = make_certificate(tmp_path, "trusted")
    monkeypatch.setenv("SSL_CERT_FILE", str(cert))
    return server_context(cert, key)
