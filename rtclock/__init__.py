"""A sense of time for robots."""

from importlib import import_module
from typing import Any

__version__ = "0.1.0"

# Names load on first use, so that `rtclock --help` does not wait for Numba.
_MODULES = {
    "rtclock.engine.engine": ["Engine"],
    "rtclock.engine.law": ["ControlLaw"],
    "rtclock.engine.output": ["Output", "Snapshot"],
    "rtclock.kernels.engine_state": ["Fault", "Outcome"],
    "rtclock.runtime.loop": ["Loop"],
    "rtclock.runtime.replay": ["replay"],
    "rtclock.runtime.sources": ["RecordingSource", "SimulatorSource"],
    "rtclock.recordings.npz": ["save_recording"],
    "rtclock.errors": ["DeviceError", "InputError", "RtclockError"],
    "rtclock.kernels.agent": ["Action", "State"],
    "rtclock.models.discrimination_task": ["DiscriminationTask"],
    "rtclock.models.fixed_interval_task": ["FixedIntervalTask"],
    "rtclock.models.microstimuli": ["Microstimuli"],
    "rtclock.models.ou_fit": ["fit_ou"],
    "rtclock.models.ou_likelihood": ["OULikelihood"],
    "rtclock.models.period_learner": ["PeriodLearner"],
    "rtclock.models.sbf_automaton": ["SbfAutomaton"],
    "rtclock.models.sbf_sinusoidal": ["SbfSinusoidal"],
    "rtclock.models.scans": ["Recording", "Scan"],
    "rtclock.models.td_learner": ["TDLearner"],
    "rtclock.models.timing_agent": ["TimingAgent"],
    "rtclock.perception.calibration": ["CalibrationError", "calibrate"],
    "rtclock.perception.evaluation": ["evaluate"],
    "rtclock.perception.model": ["TimeModel", "load_model"],
    "rtclock.perception.timer": ["Estimate", "IntervalTimer"],
    "rtclock.recordings.reader": ["read_recording"],
    "rtclock.simulation.ou_process": ["sample_ou"],
    "rtclock.simulation.robot": ["Door", "SimulatedRobot"],
    "rtclock.experiments.reproduce": ["reproduce"],
}
_MODULE_OF = {name: module for module, names in _MODULES.items() for name in names}
__all__ = sorted(_MODULE_OF)


def __getattr__(name: str) -> Any:
    if name not in _MODULE_OF:
        raise AttributeError(f"module 'rtclock' has no attribute {name!r}")
    globals()[name] = getattr(import_module(_MODULE_OF[name]), name)
    return globals()[name]


def __dir__() -> list[str]:
    return __all__
