from .emulators.lidar import LidarEmulator
from .emulators.sensor import Faults
from .lidar.capture import read_capture
from .lidar.decoding import Counters, Decoder, Points, decoder
from .lidar.device import Lidar
from .lidar.dialogue import Timeouts
from .lidar.identify import probe
from .lidar.models import MODELS
from .lidar.station import warm_up
from .rig.emulator import RigEmulator
from .rig.link import RigLink
from .rig.state import LinkCounters

__all__ = [
    "MODELS",
    "Counters",
    "Decoder",
    "Faults",
    "Lidar",
    "LidarEmulator",
    "LinkCounters",
    "Points",
    "RigEmulator",
    "RigLink",
    "Timeouts",
    "decoder",
    "probe",
    "read_capture",
    "warm_up",
]
