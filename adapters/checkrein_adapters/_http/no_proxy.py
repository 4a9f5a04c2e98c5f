"""Which URLs the `NO_PROXY` variable names, in the forms that common HTTP clients accept."""

import re
from fnmatch import fnmatchcase
from ipaddress import ip_address, ip_network

_ENTRY = re.compile(r"(?:(\w+)://)?(?:\[(.+)\](/\d+)?|([^:]+?))(?::(\d{1,5}))?/?")


def exempts(no_proxy: str, scheme: str, host: str, port: int) -> bool:
    """An entry that cannot be understood names nothing."""
    host = host.rstrip(".")
    for entry in re.split(r"[,;\s]+", no_proxy.lower()):
        if parts := _ENTRY.fullmatch(entry):
            only_scheme, bracketed, prefix, name, only_port = parts.groups("")
            if only_scheme not in ("", scheme) or int(only_port or port) != port:
                continue
            entry = bracketed + prefix + name
        if _covers(entry, host):  # An IPv6 address without brackets comes here whole.
            return True
    return False


def _covers(pattern: str, host: str) -> bool:
    try:
        return ip_address(host) in ip_network(pattern, strict=False)
    except ValueError:
        name = pattern.strip(".")
        return bool(name) and (fnmatchcase(host, name) or fnmatchcase(host, f"*.{name}"))
