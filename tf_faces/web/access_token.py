"""The random token without which the API answers no request, so that other users of the machine see no photo.

It is part of each URL, because a browser sends a cookie to every port of a host.
"""

import secrets

from starlette.requests import Request
from starlette.responses import JSONResponse, RedirectResponse, Response
from starlette.routing import BaseRoute, Mount, Route, Router
from starlette.types import Receive, Scope, Send

_MESSAGE = "This page needs the full address that tf-faces printed when it started. Open that address."


class AccessToken:
    """A token for one run of the server.

    Attributes:
        page_path: The path and fragment from which static/api.js reads the token.
        launch_path: A path that redirects to `page_path` once. Other users can read a browser's command line.
    """

    def __init__(self) -> None:
        self._token = secrets.token_urlsafe(16)
        self._is_launched = False
        self.page_path = f"/#{self._token}"
        self.launch_path = f"/launch/{secrets.token_urlsafe(16)}"

    def protect_routes(self, routes: list[Route]) -> list[BaseRoute]:
        """Return `routes` under /api/TOKEN, and the route of `launch_path`. A wrong token gets status 401."""
        router = Router(routes)

        async def handle_request(scope: Scope, receive: Receive, send: Send) -> None:
            is_valid = secrets.compare_digest(scope["path_params"]["token"].encode(), self._token.encode())
            handler = router if is_valid else JSONResponse({"error": _MESSAGE}, 401)
            await handler(scope, receive, send)

        return [Mount("/api/{token}", handle_request), Route(self.launch_path, self._redirect_to_page)]

    async def _redirect_to_page(self, _request: Request) -> Response:
        path = "/" if self._is_launched else self.page_path
        self._is_launched = True
        return RedirectResponse(path)
