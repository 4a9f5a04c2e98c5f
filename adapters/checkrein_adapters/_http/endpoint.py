"""Where requests go, and the credentials that they carry."""

import base64
import copy
import urllib.request
from collections.abc import Mapping

import httpx2

from checkrein_adapters._http import no_proxy
from checkrein_adapters._http.secrets import Secrets
from checkrein_adapters._http.settings import require_type

_STANDARD_HEADERS = {
    "accept": "text/event-stream, application/json",
    "accept-encoding": "identity",
    "content-type": "application/json",
    "user-agent": "checkrein",
}
_PORTS = {"http": 80, "https": 443, "socks5": 1080, "socks5h": 1080}


def parse_url(name: str, text: str, schemes: tuple[str, ...] = ("http", "https")) -> httpx2.URL:
    require_type(name, text, str)
    try:
        url = httpx2.URL(text.strip())
        if url.scheme in schemes and url.host and 0 <= (url.port or 0) <= 65535:
            return url
    except (httpx2.InvalidURL, ValueError):
        pass  # Its message quotes the URL, so it must not become the context of ours.
    raise ValueError(f"{name} must be a valid URL that starts with http:// or https://")


def port_of(url: httpx2.URL) -> int:
    return _PORTS[url.scheme] if url.port is None else url.port


class Endpoint:
    """One URL to post to. `str()` gives it without user information or query."""

    def __init__(
        self, url: httpx2.URL, headers: Mapping[str, str], public: Mapping[str, str] | None = None
    ) -> None:
        """`headers` are secret, and outrank the format's `public` ones."""
        if url.userinfo:
            if "authorization" in headers:
                raise ValueError(
                    "base_url has a user name or password, which needs the Authorization header; "
                    "it cannot be combined with api_key or another Authorization header"
                )
            headers = {**headers, "authorization": f"Basic {_basic(url)}"}
        self.url = url.copy_with(userinfo=b"", fragment=None)
        self.proxy = _proxy_for(url)
        self.headers = {**_STANDARD_HEADERS, **(public or {}), **headers}
        self.head = self._head()
        """Every request starts so, up to the value of its `content-length`."""

        self._private = [*headers.items(), *_private_parts(url)]
        if self.proxy:
            self._private += _private_parts(self.proxy)
        self.secrets = Secrets(self._private)

    def __str__(self) -> str:
        return self.secrets.scrub_reply(str(self.url.copy_with(query=None)))

    def with_token(self, token: str) -> "Endpoint":
        """A copy that sends this bearer token, and still keeps the previous one secret."""
        bearer, previous = f"Bearer {token}", self.headers.get("authorization", "")
        new = copy.copy(self)
        if bearer != previous:
            new.headers = {**self.headers, "authorization": bearer}
            new.head = new._head()
            tokens = [("authorization", bearer), ("authorization", previous)]
            new.secrets = Secrets([*self._private, *tokens])
        return new

    def _head(self) -> bytes:
        headers = {"host": self.url.netloc.decode(), **self.headers}
        lines = "".join(f"{name}: {value}\r\n" for name, value in headers.items()).encode()
        return b"POST %b HTTP/1.1\r\n%bcontent-length: " % (self.url.raw_path, lines)


def _basic(url: httpx2.URL) -> str:
    return base64.b64encode(f"{url.username}:{url.password}".encode()).decode()


def _private_parts(url: httpx2.URL) -> list[tuple[str, str]]:
    parts = url.params.multi_items()
    for pair in url.query.decode().split("&"):
        name, equals, as_written = pair.partition("=")
        parts.append((name, as_written if equals else name))
    if url.userinfo:
        parts += [("user", url.username), ("password", url.password), ("auth", _basic(url))]
    return [(name, value) for name, value in parts if name != "api-version"]


def _proxy_for(url: httpx2.URL) -> httpx2.URL | None:
    proxies = urllib.request.getproxies()
    proxy = proxies.get(url.scheme) or proxies.get("all")
    if not proxy:
        return None
    for host in url.host, url.raw_host.decode():
        if no_proxy.exempts(proxies.get("no", ""), url.scheme, host, port_of(url)):
            return None
    # The system's own settings count too, on macOS and Windows.
    if any(map(urllib.request.proxy_bypass, (url.netloc.decode(), url.host))):
        return None
    return parse_url(
        f"The proxy in {url.scheme.upper()}_PROXY or ALL_PROXY",
        proxy if "://" in proxy else f"http://{proxy}",
        ("http", "https", "socks5", "socks5h"),
    )
