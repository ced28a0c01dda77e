"""URLs that may hold a password, and the proxy on the way to one. No error quotes what could be a secret."""

import base64
from typing import Any, NamedTuple
from urllib.parse import SplitResult, unquote, unquote_to_bytes, urlsplit
from urllib.request import getproxies, proxy_bypass

import urllib3

from gpuledger.cluster.errors import ApiError

_WEB = ("http", "https")
_PROXIES = (*_WEB, "socks5", "socks5h")


class BaseUrl(NamedTuple):
    shown: str  # without credentials
    authorization: str  # the header, or empty


def _split(url: str, what: str, schemes: tuple[str, ...], usual: str) -> SplitResult:
    url = url.strip()
    try:
        parts = urlsplit(url if "://" in url else f"{usual}://{url}")
        is_whole = parts.hostname and parts.port != 0 and parts.netloc.isprintable() and " " not in parts.hostname
    except ValueError:
        is_whole = False
    if not is_whole or "@" in parts.path + parts.query + parts.fragment:
        raise ApiError(f"{what} has no valid host and port; percent-encode any special character in a password")
    if parts.scheme not in schemes:
        raise ApiError(f"{what} is not an {' or '.join(schemes[:2])}{', or a socks5' * (schemes != _WEB)} URL")
    return parts


def _host(parts: SplitResult) -> str:
    return parts.netloc.rpartition("@")[2]


def _basic(parts: SplitResult) -> str:
    pair = b":".join(unquote_to_bytes(each or "") for each in (parts.username, parts.password))
    return f"Basic {base64.b64encode(pair).decode()}" if pair != b":" else ""


def base_url(url: str, what: str = "", usual_scheme: str = "http") -> BaseUrl:
    """`what` names it in an error."""
    is_plain = url.isprintable() and not set(url) & set("@?#") and url.count(":") <= url.count("://")
    parts = _split(url, what or (repr(url) if is_plain else "a URL that was given"), _WEB, usual_scheme)
    return BaseUrl(f"{parts.scheme}://{_host(parts)}{parts.path}".rstrip("/"), _basic(parts))


def environments_proxy(url: str) -> str | None:
    parts = urlsplit(url)
    return None if proxy_bypass(_host(parts)) else getproxies().get(parts.scheme)


def pool_through(proxy: str | None, **settings: Any) -> urllib3.PoolManager:
    if not proxy:
        return urllib3.PoolManager(**settings)
    parts = _split(proxy, "the proxy's URL", _PROXIES, "http")
    if parts.scheme in _WEB:
        headers = {"Proxy-Authorization": basic} if (basic := _basic(parts)) else None
        return urllib3.ProxyManager(f"{parts.scheme}://{_host(parts)}", proxy_headers=headers, **settings)
    from urllib3.contrib.socks import SOCKSProxyManager

    username, password = (each and unquote(each) for each in (parts.username, parts.password))
    # As in Go, the proxy resolves the name.
    return SOCKSProxyManager(f"socks5h://{_host(parts)}", username, password, **settings)
