from .engine.engine import Engine
from .engine.law import ControlLaw
from .engine.output import Output, Snapshot
from .errors import DeviceError, InputError, RtclockError
from .experiments.reproduce import reproduce
from .kernels.agent import Action, State
from .kernels.engine_state import Fault, Outcome
from .models.discrimination_task import DiscriminationTask
from .models.fixed_interval_task import FixedIntervalTask
from .models.microstimuli import Microstimuli
from .models.ou_fit import fit_ou
from .models.ou_likelihood import OULikelihood
from .models.period_learner import PeriodLearner
from .models.sbf_automaton import SbfAutomaton
from .models.sbf_sinusoidal import SbfSinusoidal
from .models.scans import Recording, Scan
from .models.td_learner import TDLearner
from .models.timing_agent import TimingAgent
from .perception.calibration import CalibrationError, calibrate
from .perception.evaluation import evaluate
from .perception.model import TimeModel, load_model
from .perception.timer import Estimate, IntervalTimer
from .recordings.npz import save_recording
from .recordings.reader import read_recording
from .runtime.loop import Loop
from .runtime.replay import replay
from .runtime.sources import RecordingSource, SimulatorSource
from .simulation.ou_process import sample_ou
from .simulation.robot import Door, SimulatedRobot

__version__: str
__all__ = [
    "Action",
    "CalibrationError",
    "ControlLaw",
    "DeviceError",
    "DiscriminationTask",
    "Door",
    "Engine",
    "Estimate",
    "Fault",
    "FixedIntervalTask",
    "InputError",
    "IntervalTimer",
    "Loop",
    "Microstimuli",
    "OULikelihood",
    "Outcome",
    "Output",
    "PeriodLearner",
    "Recording",
    "RecordingSource",
    "RtclockError",
    "SbfAutomaton",
    "SbfSinusoidal",
    "Scan",
    "SimulatedRobot",
    "SimulatorSource",
    "Snapshot",
    "State",
    "TDLearner",
    "TimeModel",
    "TimingAgent",
    "calibrate",
    "evaluate",
    "fit_ou",
    "load_model",
    "read_recording",
    "replay",
    "reproduce",
    "sample_ou",
    "save_recording",
]
