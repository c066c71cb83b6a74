"""Every check of the product, by name."""

from collections.abc import Iterable
from importlib import import_module

from rtclock.errors import InputError
from rtclock.testing.properties import Check, scaled
from rtclock.testing.tick import check_tick

_TICK = Check(
    "tick.histories_match_the_reference", lambda seed, effort: check_tick(seed, scaled(40, effort))
)
# Each is a module of this package.
AREAS = (
    "rings",
    "likelihood",
    "agents",
    "oscillators",
    "schedule",
    "matching",
    "timers",
    "simulator",
    "lidar",
)


def product_checks(only: Iterable[str] = ()) -> list[Check]:
    """Those whose names, such as `lidar.hokuyo_matches_the_reference`, begin with any of `only`."""
    checks = [
        Check(f"{area}.{each.name}", each.run)
        for area in AREAS
        for each in vars(import_module(f"rtclock.testing.{area}")).values()
        if isinstance(each, Check)
    ]
    checks.append(_TICK)
    starts = tuple(only)
    for start in starts:
        if not any(check.name.startswith(start) for check in checks):
            raise InputError(
                f"No check's name begins with {start!r}. Try {', '.join(AREAS)} or tick."
            )
    return [check for check in checks if check.name.startswith(starts or "")]
