"""Property checks of the product and of users' control laws. They need the extra `check`.

`check_law` is `rtclock check --law` for your own tests, and the strategies serve any other code.

```python
import numpy as np
from hypothesis import given, settings
from hypothesis import strategies as st

from rtclock.testing import Obstacle, Scene, check_law, scans


def creep(robot):
    robot.commands[0] = 0.3 if robot.clearance(0.5) > 0.6 else 0.0


def test_it_stops():
    check_law(creep, stop_m=0.6, width_m=0.5, rate_hz=50, effort=0.2)


def test_it_stops_for_a_table_leg_after_a_minute():
    history = [Scene(turns=600), Scene(turns=5, obstacle=Obstacle(bearing_deg=-5, range_m=0.4))]
    check_law(creep, stop_m=0.6, rate_hz=50, histories=st.just(history))


@settings(deadline=None)
@given(scans(beams=360))
def test_my_own_code_takes_any_scan(scan_m):
    assert 0 <= np.nan_to_num(scan_m, nan=0.0).clip(0, 12).min() <= 12
```
"""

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
