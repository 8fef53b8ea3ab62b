"""python -m benchmarks DATA [PART...]: time each feature, and print a Markdown table.

DATA is a directory that contains faces/, photos/ and video/. Use an idle Linux machine.
"""

import sys
import tempfile
from pathlib import Path

from benchmarks import exports, networks, page, photos, training, video

_MODULES = (photos, video, page, networks, exports, training)
PARTS = {module.__name__.split(".")[1]: module for module in _MODULES}

if __name__ == "__main__":
    if not sys.argv[1:] or set(sys.argv[2:]) - set(PARTS):
        sys.exit(f"{__doc__}\nParts: {', '.join(PARTS)}")
    with tempfile.TemporaryDirectory() as work_directory:
        print("| Work | Time | Peak MB | Reference | Its time | Ratio | Baseline |\n|---|---|---|---|---|---|---|")
        for part in sys.argv[2:] or PARTS:
            PARTS[part].run_benchmarks(Path(sys.argv[1]).resolve(), Path(work_directory))
