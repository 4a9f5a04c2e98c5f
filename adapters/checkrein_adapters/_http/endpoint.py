"""Where requests go, and the credentials that they carry."""

import base64
import urllib.request
from collections.abc import Mapping

import httpx2

from checkrein_adapters._http.secrets import Secrets
from checkrein_adapters._http.settings import require_type

_STANDARD_HEADERS = {
    "accept": "text/event-stream, application/json",
    "accept-encoding": "identity",
    "content-type": "application/json",
    "user-agent": "checkrein",
}


def parse_url(name: str, text: str, schemes: tuple[str, ...] = ("http", "https")) -> httpx2.URL:
    require_type(name, text, str)
    try:
        url = httpx2.URL(text.strip())
        if url.scheme in schemes and url.host and 0 <= (url.port or 0) <= 65535:
            return url
    except (httpx2.InvalidURL, ValueError):
        pass  # Its message quotes the URL, so it must not become the context of ours.
    raise ValueError(f"{name} must be a valid URL that starts with http:// or https://")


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
        self.secure = "https" in (url.scheme, self.proxy and self.proxy.scheme)
        self.headers = {**_STANDARD_HEADERS, **(public or {}), **headers}
        self.head = self._head()
        """Every request starts so, up to the value of its `content-length`."""

        private = [*headers.items(), *_private_parts(url)]
        if self.proxy:
            private += _private_parts(self.proxy)
        self.secrets = Secrets(private)

    def __str__(self) -> str:
        return self.secrets.scrub_reply(str(self.url.copy_with(query=None)))

    def _head(self) -> bytes:
        url, proxy = self.url, self.proxy
        headers = {"host": url.netloc.decode(), **self.headers}
        lines = "".join(f"{name}: {value}\r\n" for name, value in headers.items()).encode()
        target = url.raw_path
        if proxy and proxy.scheme.startswith("http") and url.scheme == "http":
            target = b"http://" + url.netloc + target
            lines += proxy_credentials(proxy)
        return b"POST %b HTTP/1.1\r\n%bcontent-length: " % (target, lines)


def proxy_credentials(proxy: httpx2.URL) -> bytes:
    """A header line, if the proxy needs one."""
    return f"proxy-authorization: Basic {_basic(proxy)}\r\n".encode() if proxy.userinfo else b""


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
    if not proxy or any(map(urllib.request.proxy_bypass, (url.netloc.decode(), url.host))):
        return None
    return parse_url(
        f"The proxy in {url.scheme.upper()}_PROXY or ALL_PROXY",
        proxy if "://" in proxy else f"http://{proxy}",
        ("http", "https", "socks5", "socks5h"),
    )
