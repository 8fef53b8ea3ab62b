"""Every hand-tuned threshold and weight that follows the networks."""

import dataclasses

Range = tuple[float, float]  # The (low, high) of a smoothstep, which is 0 at low and 1 at high.


@dataclasses.dataclass(frozen=True)
class Tuning:
    """The constants of post-processing. A change to the first group needs a new `GRAPH_VERSION`."""

    # networks/postprocessing.py
    noise_range: Range = (0.015, 0.05)  # The log gain magnitude at which a gain goes from suppressed to applied.
    fill_refiner_weight: float = 0.6  # At 1, the refiner would blur the face's own edges, such as those of the lips.
    fill_onset: float = 0.2  # Below this fill log gain, both the gain and that weight fall in proportion.
    border_width: float = 0.1  # The fraction of the crop over which the gain fades out at the left, right and bottom.
    top_border_width: float = 0.045  # The same at the top, where the forehead is close to the border.
    neighbour_scale: float = 1.25  # The factor by which a neighbouring face's hull is enlarged.
    neighbour_edge_width: float = 0.03  # The distance on each side of that hull, in crop units, over which it fades.
    teeth_weight: float = 0.6  # The fraction of a darkening gain that is dropped inside the open mouth.
    mouth_edge_width: float = 1.5  # The distance over which the mouth's mask rises to 1, in pixels of a 128 px map.
    mouth_outline_weight: float = 0.3  # That mask's value on the inner lips' outline.

    # face_corrector.py. In cross-validation, 95% of harsh faces lie above this, and half of ordinary ones below.
    harsh_logit_range: Range = (-4.2, -2.9)  # The gate's second output at which fill light goes from none to all.

    # tiled_refinement.py
    maximum_enlargement: float = 1.6  # A gain that is enlarged by more than this leaves a line on a hard edge.
    curvature_range: Range = (0.035, 0.06)  # Of the log gain. A soft edge can be enlarged without refining.
    brightness_range: Range = (0.1, 0.25)  # Of the result, in sRGB. A line in dark hair is not visible.
    step_range: Range = (0.12, 0.3)  # Of the log gain within 5 × 5 pixels, at which an edge's noise is suppressed.
    contrast_range: Range = (0.05, 0.12)  # Of the log result. Eyes and lips lie above it, and keep their detail.

    # temporal_filter.py
    motion_difference: float = 0.3  # A larger log difference between frames is motion, such as a blink.
    smoothed_gain_range: Range = (0.005, 0.04)  # The log gain magnitude at which smoothing fades in.

    # video_corrector.py
    fade_frame_count: int = 6  # The frames over which a correction fades when a face enters or leaves.
    logit_percentile: float = 65  # This percentile of the filter window's logits is a lower bound on a frame's logit.
    ramp_width: float = 0.5  # The logits above the threshold over which the gate weight rises from 0 to 1.
    hysteresis_logit: float = 4.0  # Added to the logit after a frame whose gate weight is 1.
    hysteresis_frame_count: int = 75  # The frames over which that addition decays linearly to 0.


TUNING = Tuning()
