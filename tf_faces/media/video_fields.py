"""The field order of interlaced video. PyAV has no accessor for a frame's order, so FFmpeg's filters are used."""

from typing import Literal

import av
import av.filter

from tf_faces.media.frame import create_filter_graph

type FieldOrder = Literal["tff", "bff"]
"""Top field first, or bottom field first."""

# Keyed by AVFieldOrder: TT, BB, TB and BT. FFmpeg's decoders read TB as top field first.
STREAM_FIELD_ORDERS: dict[int, FieldOrder] = {2: "tff", 3: "bff", 4: "tff", 5: "bff"}


def get_field_order(image: av.VideoFrame) -> FieldOrder | None:
    """Return the field order that `image` is flagged with, or None if it is progressive."""
    if not image.interlaced_frame:
        return None
    graph = create_filter_graph(image, "select", "eq(interlace_type,TOPFIRST)")
    graph.vpush(image)
    try:
        graph.vpull()
    except av.BlockingIOError:
        return "bff"
    return "tff"


def set_field_order(image: av.VideoFrame, field_order: FieldOrder) -> av.VideoFrame:
    """Return a frame that shares the pixels of `image` and is flagged as interlaced in `field_order`."""
    graph = create_filter_graph(image, "setfield", field_order)
    graph.vpush(image)
    return graph.vpull()


def get_stream_field_order(field_order: FieldOrder, container: str) -> int:
    """Return the AVFieldOrder for a header. QuickTime and Matroska mark interleaved fields as TB or BT."""
    return (2 if field_order == "tff" else 3) + 2 * (container in ("mov", "mp4", "matroska", "webm"))
