"""Try the rig link's properties on random inputs for some minutes, with bounds checks on.

From the source folder: python -m tools.fuzz_link [MINUTES]
"""

import os
import sys
import time
from collections import Counter
from collections.abc import Callable

from hypothesis import HealthCheck, given, settings
from hypothesis import strategies as st


def main(minutes: float = 5.0) -> None:
    os.environ["NUMBA_BOUNDSCHECK"] = "1"  # Numba reads it on import.
    from tests.firmware_bridge.rig.properties import PROPERTIES

    tried: Counter[str] = Counter()

    @settings(deadline=None, database=None, suppress_health_check=list(HealthCheck))
    @given(data=st.data())
    def try_inputs(holds: Callable[..., None], data: st.DataObject) -> None:
        holds(*map(data.draw, PROPERTIES[holds]))
        tried[holds.__name__] += 1

    end_s = time.monotonic() + 60 * minutes
    while time.monotonic() < end_s:
        for holds in PROPERTIES:
            try_inputs(holds)
    for name, count in tried.items():
        print(f"{name}: held for {count:,} inputs")


if __name__ == "__main__":
    main(*map(float, sys.argv[1:2]))
