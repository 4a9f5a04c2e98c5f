"""The recipes of docs/credentials.md, as printed, with made-up credentials and no way out."""

import base64
import json
import re
import socket
import ssl
from http.server import BaseHTTPRequestHandler, HTTPServer
from threading import Thread
from urllib.parse import parse_qs

import anyio
import pytest
from azure.identity import ClientSecretCredential
from botocore.credentials import Credentials
from cryptography.hazmat.primitives.asymmetric import rsa
from google.auth.crypt import RSASigner
from google.oauth2 import service_account

from adapters.models.test_transport import PROXIES, serving
from checkrein import Agent, StopReason
from checkrein_adapters._http.connection import Connection
from checkrein_adapters.openai import OpenAIChat
from support.forecaster import agent_for, run
from support.mock_formats import FORMATS, MockProvider, Reply
from support.mock_openai import MockOpenAI, Request, says
from support.network import make_certificate, names, server_context, trusted  # noqa: F401
from support.paths import ROOT

pytestmark = pytest.mark.anyio

PAGE = (ROOT / "docs/credentials.md").read_text()


def recipe(name):
    [code] = [c for c in re.findall(r"```python\n(.*?)```", PAGE, re.S) if f"def {name}(" in c]
    exec(code, defined := {})
    return defined[name]


@pytest.fixture(autouse=True)
def loopback_only(monkeypatch):
    connect = socket.socket.connect

    def checked(self, address):
        assert address[0] == "127.0.0.1"
        return connect(self, address)

    monkeypatch.setattr(socket.socket, "connect", checked)


class Cloud(MockProvider):
    """Takes each format under any prefix."""

    def answer(self, request):
        self.url_called = f"https://{request.headers['Host']}{request.path}"
        [path] = [f.path for f in FORMATS if request.path.endswith(f.path)]
        return super().answer(Request(path, request.headers, request.body))

    async def called_by(self, model):
        """The URL and the bearer token of a run's request."""
        assert (await run(Agent("forecaster", model=model))).output == "Sunny."
        [request] = self.requests
        assert "not this one" not in str(request.headers)
        scheme, token = request.headers["Authorization"].split()
        assert scheme == "Bearer"
        return self.url_called, token


@pytest.fixture
def cloud(monkeypatch):
    for prefix in "OPENAI", "AZURE_OPENAI", "ANTHROPIC", "GEMINI":
        monkeypatch.setenv(f"{prefix}_API_KEY", "not this one")
    monkeypatch.setenv("OPENAI_ORG_ID", "not this one")
    with Cloud(Reply("Sunny.")) as server:

        async def to_the_mock(endpoint, context):
            return Connection(await anyio.connect_tcp(*server.server_address))

        monkeypatch.setattr("checkrein_adapters._http.pools.dial", to_the_mock)
        yield server


class _Authority(BaseHTTPRequestHandler):
    def do_GET(self):
        url = f"{self.server.url}/tenant"
        self._send(token_endpoint=f"{url}/token", authorization_endpoint=f"{url}/login", issuer=url)

    def do_POST(self):
        form = self.rfile.read(int(self.headers["Content-Length"])).decode()
        self.server.forms.append({name: value for name, [value] in parse_qs(form).items()})
        self._send(access_token="issued-token", expires_in=3600, token_type="Bearer")

    def _send(self, **fields):
        self.send_response(200)
        self.send_header("Content-Type", "application/json")
        self.send_header("Content-Length", len(body := json.dumps(fields).encode()))
        self.end_headers()
        self.wfile.write(body)

    def log_message(self, *arguments):
        pass


@pytest.fixture
def authority(tmp_path, monkeypatch):
    """An OAuth server that gives a token to anybody."""
    cert, key = make_certificate(tmp_path, "authority")
    monkeypatch.setenv("REQUESTS_CA_BUNDLE", str(cert))
    with HTTPServer(("127.0.0.1", 0), _Authority) as server:
        server.socket = server_context(cert, key).wrap_socket(server.socket, server_side=True)
        server.url, server.forms = f"https://127.0.0.1:{server.server_port}", []
        Thread(target=server.serve_forever, args=(0.005,), daemon=True).start()
        yield server
        server.shutdown()


@pytest.mark.parametrize(
    ("name", "url", "scope"),
    [
        ("azure_openai", "mine.openai.azure.com/openai/v1/responses", "cognitiveservices"),
        ("azure_claude", "mine.services.ai.azure.com/anthropic/v1/messages", "ai"),
    ],
)
async def test_azure(cloud, authority, name, url, scope):
    with ClientSecretCredential(
        "tenant", "client", "secret", authority=authority.url, disable_instance_discovery=True
    ) as credential:
        model = recipe(name)(credential, "mine", "deployed")
        assert await cloud.called_by(model) == (f"https://{url}", "issued-token")
    assert [form["scope"] for form in authority.forms] == [f"https://{scope}.azure.com/.default"]


@pytest.mark.parametrize(("location", "prefix"), [("global", ""), ("us-east5", "us-east5-")])
async def test_vertex(cloud, authority, location, prefix):
    signer = RSASigner(rsa.generate_private_key(65537, 2048))
    credentials = service_account.Credentials(signer, "me@example.org", f"{authority.url}/token")
    url, token = await cloud.called_by(recipe("vertex")(credentials, "mine", location, "m"))
    assert url == (
        f"https://{prefix}aiplatform.googleapis.com/v1/projects/mine/locations/{location}"
        "/publishers/openai/v1/chat/completions"
    )
    [form] = authority.forms
    claims = json.loads(base64.urlsafe_b64decode(form["assertion"].split(".")[1] + "=="))
    assert claims["scope"] == "https://www.googleapis.com/auth/cloud-platform"
    assert token == "issued-token"


@pytest.mark.parametrize(
    ("name", "path"),
    [("bedrock_openai", "openai/v1/responses"), ("bedrock_claude", "anthropic/v1/messages")],
)
async def test_bedrock(cloud, name, path):
    url, token = await cloud.called_by(recipe(name)(Credentials("MADEUP", "x"), "eu-west-1", "m"))
    assert url == f"https://bedrock-mantle.eu-west-1.api.aws/{path}"
    signed = parse_qs(base64.b64decode(token.removeprefix("bedrock-api-key-")).decode())
    assert re.fullmatch(r"MADEUP/\d+/eu-west-1/bedrock/aws4_request", *signed["X-Amz-Credential"])


class Lingering(ssl.SSLContext):
    """Closing at once after a failed handshake sends a reset, which can overtake the alert."""

    def wrap_socket(self, connection, **options):
        with connection.dup() as same:
            try:
                return super().wrap_socket(connection, **options)
            except ssl.SSLError:
                while same.recv(4096):
                    pass
                raise


@pytest.fixture
def guarded(tmp_path):
    """A server with a private authority that demands the certificate `server.client`."""
    own, client = make_certificate(tmp_path, "server"), make_certificate(tmp_path, "client")
    context = Lingering(ssl.PROTOCOL_TLS_SERVER)
    context.load_cert_chain(*own)
    context.verify_mode = ssl.CERT_REQUIRED
    context.load_verify_locations(client[0])
    with MockOpenAI(says("Sunny."), tls=context) as server:
        server.authority, server.client = own[0], client
        yield server


async def test_a_client_certificate_is_presented(guarded):
    model = recipe("with_certificate")(guarded.url, "m", *guarded.client, guarded.authority)
    assert (await run(Agent("forecaster", model=model))).output == "Sunny."


async def test_a_missing_or_unknown_certificate_is_named_and_can_be_replaced(guarded, tmp_path):
    context = ssl.create_default_context(cafile=guarded.authority)
    agent = agent_for(guarded, ssl_context=context)
    for next_one in make_certificate(tmp_path, "stranger"), guarded.client:
        outcome = await run(agent)
        assert (outcome.reason, guarded.requests) == (StopReason.MODEL_FAILED, [])
        assert "valid client certificate (ssl_context). Retrying will not help" in outcome.detail
        context.load_cert_chain(*next_one)
    assert (await run(agent)).output == "Sunny."


@pytest.mark.parametrize(("scheme", "proxy"), PROXIES)
async def test_a_client_certificate_passes_a_proxy(guarded, trusted, monkeypatch, scheme, proxy):  # noqa: F811
    """The HTTPS proxy has another authority, and would reject the certificate if it got it."""
    trusted.verify_mode = ssl.CERT_OPTIONAL
    way = type("Way", (), {"tls": trusted, "server_address": guarded.server_address})
    async with serving(lambda *streams: proxy(*streams, way)) as (address, seen):
        monkeypatch.setenv("https_proxy", f"{scheme}://me:right@{address}")
        model = recipe("with_certificate")(guarded.url, "m", *guarded.client, guarded.authority)
        assert (await run(Agent("forecaster", model=model))).output == "Sunny."
    assert len(seen) == 1


@pytest.mark.parametrize(
    ("url", "context", "words"),
    [
        ("https://localhost", "client.pem", "ssl_context must be a SSLContext"),
        ("https://localhost", ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER), "a server's"),
        ("http://localhost", ssl.SSLContext(ssl.PROTOCOL_TLS_CLIENT), "starts with https://"),
    ],
)
def test_a_context_that_cannot_work_is_refused(url, context, words):
    with pytest.raises((TypeError, ValueError), match=words):
        OpenAIChat("m", base_url=url, ssl_context=context)
