"""The HTTP routes for adding, removing and downloading dropped photos. A directory's review has none of them."""

import shutil
from pathlib import Path
from typing import Any

from starlette.requests import ClientDisconnect, Request
from starlette.responses import FileResponse, JSONResponse, Response
from starlette.routing import Route

from tf_faces.errors import InputError
from tf_faces.files import escape_control_characters
from tf_faces.web.tasks import run_in_thread
from tf_faces.web.upload_queue import Upload
from tf_faces.web.upload_session import UploadSession, get_result_name


class UploadRoutes:
    def __init__(self, session: UploadSession) -> None:
        self._session = session

    def list_routes(self) -> list[Route]:
        return [
            Route("/uploads", self.announce_uploads, methods=["POST"]),
            Route("/uploads", self.discard_uploads, methods=["DELETE"]),
            Route("/uploads/{id}", self.upload_photo, methods=["PUT"]),
            Route("/photos", self.delete_all_photos, methods=["DELETE"]),
            Route("/photos/{key}", self.remove_photo, methods=["DELETE"]),
            Route("/removed/{key}", self.restore_photo, methods=["POST"]),
            Route("/removed/{key}", self.delete_removed_photo, methods=["DELETE"]),
            # The client sends a POST before each download, so that it can display a write error.
            Route("/photos/{key}/result", self.prepare_result, methods=["POST"]),
            Route("/photos/{key}/result", self.download_result),
            Route("/zip", self.prepare_zip, methods=["POST"]),
            Route("/zip", self.download_zip),
        ]

    async def announce_uploads(self, request: Request) -> Response:
        """Validate names and sizes in advance, since browsers send a full body before they read the response."""

        def announce_upload(name: str, byte_count: int) -> dict[str, Any]:
            try:
                return {"id": self._session.uploads.announce_upload(name, byte_count).id}
            except InputError as error:
                return {"error": str(error)}

        return JSONResponse([announce_upload(file["name"], file["byteCount"]) for file in await request.json()])

    async def discard_uploads(self, request: Request) -> Response:
        self._session.uploads.discard_uploads(list(await request.json()))
        return JSONResponse({})

    async def upload_photo(self, request: Request) -> Response:
        uploads = self._session.uploads
        with uploads.track_transfer(request.path_params["id"]) as upload:
            path = self._session.get_upload_path(upload)
            path.parent.mkdir()
            try:
                await _receive_file(request, upload, path)
                state = await run_in_thread(lambda: self._session.create_photo(upload))
                uploads.get_upload(upload.id)  # Raises if the session was cleared during the transfer.
            except Exception as error:
                shutil.rmtree(path.parent, ignore_errors=True)
                if not isinstance(error, ClientDisconnect):  # Otherwise no tab receives the error.
                    uploads.discard_uploads([upload.id])
                raise
            uploads.discard_uploads([upload.id])
            self._session.add_photo(state)
        return JSONResponse({"key": state.key})

    async def delete_all_photos(self, _request: Request) -> Response:
        self._session.uploads.discard_uploads()
        await run_in_thread(self._session.delete_all_photos)
        return JSONResponse({})

    async def remove_photo(self, request: Request) -> Response:
        await run_in_thread(lambda: self._session.remove_photo(request.path_params["key"]))
        return JSONResponse({})

    async def restore_photo(self, request: Request) -> Response:
        self._session.restore_photo(request.path_params["key"])
        return JSONResponse({})

    async def delete_removed_photo(self, request: Request) -> Response:
        await run_in_thread(lambda: self._session.delete_removed_photo(request.path_params["key"]))
        return JSONResponse({})

    async def prepare_result(self, request: Request) -> Response:
        state = self._session.get_photo(request.path_params["key"])
        await run_in_thread(lambda: self._session.write_result(state))
        return JSONResponse({})

    async def download_result(self, request: Request) -> Response:
        state = self._session.get_photo(request.path_params["key"])
        await run_in_thread(lambda: self._session.write_result(state))
        return FileResponse(state.result_path, filename=get_result_name(state))

    async def prepare_zip(self, _request: Request) -> Response:
        omitted_names = await run_in_thread(self._session.write_zip)
        return JSONResponse({"omittedNames": [escape_control_characters(name) for name in omitted_names]})

    async def download_zip(self, _request: Request) -> Response:
        """The file stays until the next zip or a photo's deletion, so that a download can be resumed."""
        path = self._session.zip_path
        return FileResponse(path, filename=path.name, stat_result=path.stat())


async def _receive_file(request: Request, upload: Upload, path: Path) -> None:
    received_count = int(request.headers["content-length"])
    if received_count != upload.byte_count:
        raise InputError(f"{upload.byte_count:,} bytes were announced; received {received_count:,}")
    with path.open("wb") as file:
        async for chunk in request.stream():
            file.write(chunk)
