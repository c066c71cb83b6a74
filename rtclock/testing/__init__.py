"""Property checks of the product and of users' control laws. They need Hypothesis."""

from rtclock.errors import require_extra

require_extra("hypothesis", "check")

from rtclock.testing.law import LawReport, check_law  # noqa: E402
from rtclock.testing.scene import Obstacle, Scene, histories, obstacles, ranges, scans, scenes  # noqa: E402

__all__ = [
    "LawReport",
    "Obstacle",
    "Scene",
    "check_law",
    "histories",
    "obstacles",
    "ranges",
    "scans",
    "scenes",
]
