"""Classifying files as photos or videos, by extension where possible, without loading a codec."""

import os
import re
from pathlib import Path
from typing import Literal

# Keys of `photo_encoders.FORMATS`, by extension.
PHOTO_FORMATS = {
    **dict.fromkeys((".jpg", ".jpeg", ".jpe", ".jfif", ".mpo"), "JPEG"),
    **dict.fromkeys((".tif", ".tiff"), "TIFF"),
    **dict.fromkeys((".heic", ".heif", ".hif"), "HEIF"),
    **dict.fromkeys((".ppm", ".pgm", ".pnm"), "PPM"),
    **{".png": "PNG", ".webp": "WEBP", ".avif": "AVIF", ".bmp": "BMP", ".gif": "GIF"},
}
# FFmpeg muxer names, by extension.
VIDEO_FORMATS = {
    **dict.fromkeys((".mp4", ".m4v", ".f4v", ".3gp", ".3g2"), "mp4"),
    **dict.fromkeys((".mpg", ".mpeg", ".mpe", ".vob", ".mod"), "mpeg"),
    **dict.fromkeys((".mts", ".m2ts", ".m2t", ".ts", ".tod"), "mpegts"),
    **{".mov": "mov", ".qt": "mov", ".mkv": "matroska", ".webm": "webm", ".avi": "avi", ".divx": "avi", ".gif": "gif"},
    **{".wmv": "asf", ".asf": "asf", ".flv": "flv", ".ogv": "ogv", ".mxf": "mxf", ".dv": "dv", ".m2v": "mpeg2video"},
}
PHOTO_SUFFIXES = frozenset(PHOTO_FORMATS)
PSD_SUFFIX = ".psd"  # It can be written, with layers, but not read.
VIDEO_SUFFIXES = frozenset(VIDEO_FORMATS)
RAW_SUFFIXES = frozenset(
    {".3fr", ".arw", ".cr2", ".cr3", ".crw", ".dng", ".erf", ".iiq", ".kdc", ".mrw", ".nef", ".nrw", ".orf", ".pef"}
    | {".raf", ".raw", ".rw2", ".rwl", ".sr2", ".srf", ".srw", ".x3f"}
)
# Extensions of media formats that have no encoder here.
_UNSUPPORTED_SUFFIX = re.compile(
    r"\.(ps[db]|xcf|kra|ora|jp[2fx]|j2[kc]|jx[lr]|wdp|exr|hdr|tga|pcx|dds|qoi|ico|icns|p[abf]m|sgi|dpx|dcm|apng|bpg"
    r"|heics|avifs|rm(vb)?|y4m|ivf|nut|wtv|m1v|mjpe?g|h?26[45]|hevc|braw|r3d)"
)
# The first bytes of JPEG, PNG, GIF, TIFF, WebP, AVI, ISO base media (except audio) and Matroska files.
_MEDIA_SIGNATURE = re.compile(
    rb"(?s)\xff\xd8\xff|\x89PNG|GIF8|II\*\0|MM\0\*|RIFF....(WEBP|AVI )|\0...ftyp(?!M4[ABP])|\x1aE\xdf\xa3"
)
_SOURCE_CODE_SUFFIXES = (".ts", ".mts", ".mod")  # Video extensions that text files use too.


def get_media_type(path: Path) -> Literal["photo", "video", "raw", "other"]:
    """Classify a file by its extension. An animated GIF is a video, and a text file is never one."""
    suffix = path.suffix.lower()
    if suffix == ".gif":
        return "video" if _is_animated_gif(path) else "photo"
    if suffix in _SOURCE_CODE_SUFFIXES and _is_text_file(path):
        return "other"
    if suffix in PHOTO_SUFFIXES:
        return "photo"
    if suffix in VIDEO_SUFFIXES:
        return "video"
    return "raw" if suffix in RAW_SUFFIXES else "other"


def get_skip_reason(path: Path, is_explicit: bool = False) -> str | None:
    """Explain why a photo or video is not processed.

    Args:
        path: The file.
        is_explicit: Whether the user passed `path` itself, not its directory. Such a file is not skipped for having
            an unknown extension.

    Returns:
        A one-line message, or None if `path` is supported or is not a photo or video.
    """
    suffix = path.suffix.lower()
    if suffix in RAW_SUFFIXES:
        return "skipped: a RAW file; export it as TIFF or JPEG first"
    if _UNSUPPORTED_SUFFIX.fullmatch(suffix):
        return f"skipped: {suffix} files cannot be written; export it as TIFF, JPEG or MP4 first"
    if not is_explicit and get_media_type(path) == "other" and _MEDIA_SIGNATURE.match(_read_header(path)):
        return "skipped: it looks like a photo or video; give it its format's usual extension"
    return None


def _read_header(path: Path) -> bytes:
    """Return the first 1024 bytes of `path`, or b"" if it is not a readable regular file."""
    if not (os.access(path, os.R_OK) and path.is_file()):  # Opening a named pipe would block.
        return b""
    with path.open("rb") as file:
        return file.read(1024)


def _is_text_file(path: Path) -> bool:
    header = _read_header(path)
    return bool(header) and b"\0" not in header


def _is_animated_gif(path: Path) -> bool:
    from PIL.GifImagePlugin import GifImageFile

    try:
        with GifImageFile(path) as image:
            return image.is_animated
    except Exception:  # `read_photo` reports the error.
        return False
