"""Reading an image with OpenCV's decoders, from any path."""

from pathlib import Path

import cv2
import numpy as np


def read_with_opencv(path: Path, flags: int) -> np.ndarray | None:
    """Return the pixels, decoded with the `cv2.IMREAD_*` flags, or None if `path` is not a readable image.

    Python opens the file, because `cv2.imread` fails on Windows for a path with non-ASCII characters.
    """
    try:
        content = path.read_bytes()
    except OSError:
        return None
    return cv2.imdecode(np.frombuffer(content, np.uint8), flags) if content else None
