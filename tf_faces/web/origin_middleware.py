"""ASGI middleware that rejects cross-origin requests and foreign host names, and adds security headers."""

from starlette.datastructures import Headers, MutableHeaders
from starlette.middleware.trustedhost import TrustedHostMiddleware
from starlette.responses import PlainTextResponse
from starlette.types import ASGIApp, Message, Receive, Scope, Send

LOOPBACK_ADDRESS = "127.0.0.1"
_SECURITY_HEADERS = {
    "content-security-policy": "default-src 'self'; base-uri 'none'; form-action 'none'; frame-ancestors 'none'",
    "cross-origin-resource-policy": "same-origin",
    "x-content-type-options": "nosniff",
    "cache-control": "no-store",  # Cached photos would remain on disk after the server stops.
}


def add_origin_middleware(app: ASGIApp) -> ASGIApp:
    """Wrap `app` so that a foreign Host header gets status 400, and a cross-origin request gets 403."""

    async def handle_request(scope: Scope, receive: Receive, send: Send) -> None:
        async def send_with_headers(message: Message) -> None:
            if message["type"] == "http.response.start":
                MutableHeaders(scope=message).update(_SECURITY_HEADERS)
            await send(message)

        handler = app if _is_allowed(scope) else PlainTextResponse("Cross-origin requests are not allowed", 403)
        await handler(scope, receive, send_with_headers)

    # The Host check prevents DNS rebinding, with which another site would pass the origin check.
    return TrustedHostMiddleware(handle_request, [LOOPBACK_ADDRESS, "localhost"])


def _is_allowed(scope: Scope) -> bool:
    """Whether the request is same-origin, or a top-level navigation to `/`."""
    headers = Headers(scope=scope)
    if (scope["method"], scope["path"], headers.get("sec-fetch-dest")) == ("GET", "/", "document"):
        return True
    server_origin = f"http://{headers['host']}"
    has_same_origin = headers.get("origin", server_origin) == server_origin
    return has_same_origin and headers.get("sec-fetch-site", "none") in ("none", "same-origin")
