"""The 2D thin-plate spline. It equals SciPy's `RBFInterpolator`, which the inference-only install omits."""

import numpy as np


def interpolate_spline(controls: np.ndarray, values: np.ndarray, points: np.ndarray, smoothing: float) -> np.ndarray:
    """Fit a thin-plate spline, and evaluate it.

    Args:
        controls: n × 2 control points, not all collinear.
        values: n × channels, at `controls`.
        points: m × 2.
        smoothing: added to the kernel matrix's diagonal. With 0, the spline passes through `values` exactly.

    Returns:
        m × channels, float64.
    """
    controls = controls.astype(np.float64)
    count = len(controls)
    system = np.zeros((count + 3, count + 3))
    system[:count] = _evaluate_basis(controls, controls)
    system[:count, :count] += smoothing * np.eye(count)
    system[count:, :count] = system[:count, count:].T
    coefficients = np.linalg.solve(system, np.pad(values, ((0, 3), (0, 0))))
    return _evaluate_basis(controls, points) @ coefficients


def _evaluate_basis(controls: np.ndarray, points: np.ndarray) -> np.ndarray:
    """Return m × (n + 3): r² log r for each control point, then 1, x and y."""
    squared_distances = (points[:, :1] - controls[:, 0]) ** 2 + (points[:, 1:] - controls[:, 1]) ** 2
    kernel = 0.5 * squared_distances * np.log(np.maximum(squared_distances, np.finfo(np.float64).tiny))
    return np.column_stack([kernel, np.ones(len(points)), points])
