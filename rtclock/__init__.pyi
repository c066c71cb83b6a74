from .building.door_map import DoorMap
from .building.routes import NoWayError, Route, Routes
from .engine.control_law import ControlLaw, control_law
from .engine.engine import Engine
from .engine.output import Output, Snapshot
from .engine.robot import Robot
from .engine.state import Blocked, Fault, Outcome
from .errors import DeviceError, InputError, RtclockError
from .experiments.reproduce import reproduce
from .models.agents.cue_agent import CueAgent
from .models.agents.discrimination_task import DiscriminationTask
from .models.agents.microstimuli import Microstimuli
from .models.agents.td_learner import TDLearner
from .models.agents.timing_agent import Action, State, TimingAgent
from .models.ou.fit import fit_ou
from .models.ou.likelihood import OULikelihood
from .models.period_learner.learner import PeriodLearner
from .models.periodic.fixed_interval_task import FixedIntervalTask
from .models.sbf_automaton import SbfAutomaton
from .models.sbf_sinusoidal import SbfSinusoidal
from .models.schedule.learner import Schedule
from .perception.body import Body
from .perception.calibration.calibrate import CalibrationError, calibrate
from .perception.calibration.evaluation import evaluate
from .perception.felt_clock import FeltClock
from .perception.model import TimeModel, load_model
from .perception.odometer.odometer import Odometer
from .perception.timer.interval_timer import Estimate, IntervalTimer
from .perception.zones import Zone, ZoneState
from .recordings.npz import save_recording
from .recordings.reader import read_recording
from .runtime.links import CallbackLink
from .runtime.loop import Loop
from .runtime.replay import replay
from .runtime.simulation import Simulation
from .runtime.sources import PushedSource, RecordingSource, SimulatorSource
from .scans import Recording, Scan, Spin
from .simulation.ou_process import sample_ou
from .simulation.robot import Door, SimulatedRobot

__version__: str
__all__ = [
    "Action",
    "Blocked",
    "Body",
    "CalibrationError",
    "CallbackLink",
    "ControlLaw",
    "CueAgent",
    "DeviceError",
    "DiscriminationTask",
    "Door",
    "DoorMap",
    "Engine",
    "Estimate",
    "Fault",
    "FeltClock",
    "FixedIntervalTask",
    "InputError",
    "IntervalTimer",
    "Loop",
    "Microstimuli",
    "NoWayError",
    "OULikelihood",
    "Odometer",
    "Outcome",
    "Output",
    "PeriodLearner",
    "PushedSource",
    "Recording",
    "RecordingSource",
    "Robot",
    "Route",
    "Routes",
    "RtclockError",
    "SbfAutomaton",
    "SbfSinusoidal",
    "Scan",
    "Schedule",
    "SimulatedRobot",
    "Simulation",
    "SimulatorSource",
    "Snapshot",
    "Spin",
    "State",
    "TDLearner",
    "TimeModel",
    "TimingAgent",
    "Zone",
    "ZoneState",
    "calibrate",
    "control_law",
    "evaluate",
    "fit_ou",
    "load_model",
    "read_recording",
    "replay",
    "reproduce",
    "sample_ou",
    "save_recording",
]
