"""Serial LIDARs and the rig link."""

from importlib import import_module
from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    from firmware_bridge.emulators.lidar import LidarEmulator
    from firmware_bridge.emulators.sensor import Faults
    from firmware_bridge.lidar.capture import read_capture
    from firmware_bridge.lidar.decoding import Counters, Decoder, Points, decoder
    from firmware_bridge.lidar.device import Lidar
    from firmware_bridge.lidar.dialogue import Timeouts
    from firmware_bridge.lidar.identify import probe
    from firmware_bridge.lidar.models import MODELS
    from firmware_bridge.lidar.station import warm_up
    from firmware_bridge.rig.link import RigLink

__all__ = [
    "MODELS",
    "Counters",
    "Decoder",
    "Faults",
    "Lidar",
    "LidarEmulator",
    "Points",
    "RigLink",
    "Timeouts",
    "decoder",
    "probe",
    "read_capture",
    "warm_up",
]

# Names load on first use, so that listing ports does not wait for Numba.
_MODULES = {
    "emulators.lidar": ["LidarEmulator"],
    "emulators.sensor": ["Faults"],
    "lidar.capture": ["read_capture"],
    "lidar.decoding": ["Counters", "Decoder", "Points", "decoder"],
    "lidar.device": ["Lidar"],
    "lidar.dialogue": ["Timeouts"],
    "lidar.identify": ["probe"],
    "lidar.models": ["MODELS"],
    "lidar.station": ["warm_up"],
    "rig.link": ["RigLink"],
}


def __getattr__(name: str) -> Any:
    for module, names in _MODULES.items():
        if name in names:
            globals()[name] = getattr(import_module(f"{__name__}.{module}"), name)
            return globals()[name]
    raise AttributeError(f"module {__name__!r} has no attribute {name!r}")


def __dir__() -> list[str]:
    return __all__
