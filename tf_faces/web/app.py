"""The ASGI application: the API, the static files, and the error responses."""

import mimetypes
from pathlib import Path

from starlette.applications import Starlette
from starlette.requests import ClientDisconnect, Request
from starlette.responses import JSONResponse, Response
from starlette.routing import Mount, Route
from starlette.staticfiles import StaticFiles
from starlette.types import ASGIApp

from tf_faces.errors import InputError, UsageError
from tf_faces.files import escape_control_characters
from tf_faces.web.access_token import AccessToken
from tf_faces.web.origin_middleware import add_origin_middleware

_STATIC_DIRECTORY = Path(__file__).with_name("static")
# Exceptions that produce status 400. The last three result from malformed requests.
_CLIENT_ERRORS = (InputError, OSError, ClientDisconnect, ValueError, LookupError, TypeError)


def create_app(api_routes: list[Route], token: AccessToken) -> ASGIApp:
    mimetypes.add_type("text/javascript", ".js")  # The Windows registry can map .js to another type.
    routes = [*token.protect_routes(api_routes), Mount("/", StaticFiles(directory=_STATIC_DIRECTORY, html=True))]
    exception_handlers = dict.fromkeys(_CLIENT_ERRORS, _create_error_response)
    return add_origin_middleware(Starlette(routes=routes, exception_handlers=exception_handlers))


async def _create_error_response(_request: Request, error: Exception) -> Response:
    """Return status 400 with a one-line message for the client to display. Nothing is logged."""
    has_user_message = isinstance(error, InputError | UsageError)
    message = str(error) if has_user_message else getattr(error, "strerror", None) or repr(error)
    return JSONResponse({"error": escape_control_characters(message)}, 400)
