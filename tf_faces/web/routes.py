"""The HTTP routes for reviewing and editing photos. static/api.js is their client."""

import functools
from typing import get_args

from starlette.requests import Request
from starlette.responses import JSONResponse, Response
from starlette.routing import Route

from tf_faces.errors import InputError, UsageError
from tf_faces.files import escape_control_characters
from tf_faces.inference.image_processor import ImageProcessor
from tf_faces.web.directory_session import DirectorySession
from tf_faces.web.editor import Editor
from tf_faces.web.photo_state import PhotoState
from tf_faces.web.previews import Layer
from tf_faces.web.serializers import SessionSerializer, serialize_detail
from tf_faces.web.session import ReviewSession
from tf_faces.web.tasks import run_in_thread
from tf_faces.web.upload_session import UploadSession


class ReviewRoutes:
    """A request names a photo only by its key, so it can reach no file outside `session`."""

    def __init__(self, session: ReviewSession, editor: Editor, processor: ImageProcessor) -> None:
        self._session = session
        self._editor = editor
        self._serializer = SessionSerializer(session, processor)
        self._has_fill = processor.backend.generator_config.has_fill

    def list_routes(self) -> list[Route]:
        return [
            Route("/session", self.get_session),
            Route("/current", self.set_current_photo, methods=["PUT"]),
            Route("/settings", self.apply_setting, methods=["POST"]),
            Route("/settings/{gesture}", self.undo_setting, methods=["DELETE"]),
            Route("/photos/{key}", self.get_detail),
            Route("/photos/{key}/changes", self.change_photo, methods=["POST"]),
            Route("/photos/{key}/reviewed", self.set_reviewed, methods=["PUT"]),
            Route("/photos/{key}/faces/{index:int}/light", self.get_lighting),
            Route("/photos/{key}/thumbnail", self.get_thumbnail),
            *(Route(f"/photos/{{key}}/{name}", functools.partial(self.get_preview, name)) for name in get_args(Layer)),
        ]

    async def get_session(self, request: Request) -> Response:
        session = self._session
        fields = self._serializer.serialize_changes(int(request.query_params.get("since", 0)))
        directory = escape_control_characters(str(session.directory)) if isinstance(session, DirectorySession) else None
        uploads = session.uploads.list_interrupted_uploads() if isinstance(session, UploadSession) else []
        interrupted_uploads = [{"id": upload.id, "name": escape_control_characters(upload.name)} for upload in uploads]
        return JSONResponse(fields | {"directory": directory, "interruptedUploads": interrupted_uploads})

    async def set_current_photo(self, request: Request) -> Response:
        await run_in_thread(functools.partial(self._session.set_current_photo, await request.json()))
        return JSONResponse({})

    async def apply_setting(self, request: Request) -> Response:
        """Set `strength` or `fill` for all photos."""
        body = await request.json()
        name, value = body["name"], body["value"]
        if name == "fill" and not self._has_fill:
            raise UsageError("this model has no fill light")
        gesture, photo_count = await run_in_thread(lambda: self._session.apply_setting(name, value))
        return JSONResponse({"gesture": gesture, "photoCount": photo_count})

    async def undo_setting(self, request: Request) -> Response:
        await run_in_thread(lambda: self._session.undo_setting(request.path_params["gesture"]))
        return JSONResponse({})

    async def get_detail(self, request: Request) -> Response:
        state = self._get_photo(request)
        try:
            detail = await self._editor.describe_photo(state)
        except InputError:  # The client repeats this request until the writer reports the error too.
            self._session.writer.prioritise_photo(state, delay_seconds=0)
            raise
        await run_in_thread(lambda: self._session.schedule_write(state))  # Retries a failed write.
        return JSONResponse(serialize_detail(state, detail))

    async def change_photo(self, request: Request) -> Response:
        state = self._get_photo(request)
        try:
            detail = await self._editor.change_photo(state, dict(await request.json()))
            return JSONResponse(serialize_detail(state, detail))
        finally:
            await run_in_thread(lambda: self._session.schedule_write(state))

    async def set_reviewed(self, request: Request) -> Response:
        await run_in_thread(
            functools.partial(self._session.set_reviewed, self._get_photo(request), await request.json())
        )
        return JSONResponse({})

    async def get_lighting(self, request: Request) -> Response:
        jpeg = await self._editor.render_lighting(self._get_photo(request), request.path_params["index"])
        return _create_jpeg_response(jpeg)

    async def get_thumbnail(self, request: Request) -> Response:
        return _create_jpeg_response(await self._editor.render_thumbnail(self._get_photo(request)))

    async def get_preview(self, layer: Layer, request: Request) -> Response:
        box = [int(edge) for edge in request.query_params["box"].split(",")]
        zoom = float(request.query_params["zoom"])
        is_exact = request.query_params.get("exact") == "true"
        jpeg = await self._editor.render_preview(self._get_photo(request), layer, box, zoom, is_exact)
        return _create_jpeg_response(jpeg)

    def _get_photo(self, request: Request) -> PhotoState:
        return self._session.get_photo(request.path_params["key"])


def _create_jpeg_response(jpeg: bytes) -> Response:
    return Response(jpeg, media_type="image/jpeg")
