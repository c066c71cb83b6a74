"""What one tick takes in and gives out, and the block that holds the engine's parts.

Times are counted in slots. The timers' own blocks live outside, side by side in one run of bytes,
because their size depends on the model, which can change during a run.
"""

from enum import IntEnum
from typing import Any

import numpy as np

from rtclock.perception.recall import VERDICTS
from rtclock.primitives.block import BLOCK, array, bounded, layout, rebuilt
from rtclock.scans import MAX_BEAMS

MAX_EVENTS = 8  # in one tick; more wait for the next
MAX_SECTORS = 288  # in one tick: a whole turn of the finest sensor
MAX_INTERVALS = MAX_ZONES = MAX_CUES = LAW_COMMANDS = 8
MAX_NAMES = 32  # of a law's state, and of its parameters
MAX_REWARD = 1e6
NO_SCAN = -1
NO_ACTION = -1
LONG_AGO = -(2**60)  # The slot of what has never happened.
as_int: Any = np.int64  # A literal or an int32 would compile its callee a second time.


class EngineEvent(IntEnum):
    """Events from inside the host, numbered on from those that a link can send."""

    ESTIMATE = 16  # channel: the timer; number: the slot that asked; value, low, high, informative
    START_INTERVAL = 17  # channel: the timer
    READ_INTERVAL = 18
    NEW_MODEL = 19  # The timers were replaced just before this tick. number: counts the models
    SET_PARAMETER = 20  # of the law. channel: which; value
    SET_CLOCK = 21  # value: the wall clock's time when `time_s` was 0
    ZONE_IN_VIEW = 22  # channel: the zone; value: 1 or 0
    ZONE_OBSERVED = 23  # channel: the zone; value: 1 for open, or 0
    # From the built-in tasks, which know more than a rig tells.
    JUDGED = 24  # Just before an answer's reward. value: 1 if it was correct; number: 1 for a probe
    OFFERED = 25  # number: how many periodic rewards have just come


class News(IntEnum):
    """Bits for what happened in a tick."""

    TONE = 1
    ESTIMATE = 2
    ANSWER = 4
    TD_ERROR = 8
    TRIAL_END = 16
    ACT = 32
    ACT_OUTCOME = 64
    INTERVAL = 128
    FAULT = 256  # The set of faults changed.
    REQUEST = 512  # The timers in `requests` want an estimate.
    ZONE = 1024  # A zone's state changed.
    CUES = 2048  # The set of cues that are on changed.
    CUE_ACTION = 4096
    CUE_OUTCOME = 8192  # The cue agent's trial ended with `cue_reward`.
    BLOCKED = 16384  # `blocked` changed.


class Fault(IntEnum):
    """Why outputs are held at their safe values. Each is a bit.

    - `LAW`: the law raised, or gave a command that is not a finite number. This one lasts.
    - `STALE_SCANS`: no scan has come yet, scans have paused, or the sensor is disconnected.
    - `MISSED_DEADLINES`: more than `miss_budget` of a second's slots were missed.
    - `BLIND_SCANS`: the latest scan has no return at all.
    - `FROZEN_SCANS`: the scans have not changed while the law commanded motion for 1 s.
    """

    LAW = 1
    STALE_SCANS = 2
    MISSED_DEADLINES = 4
    BLIND_SCANS = 8
    FROZEN_SCANS = 16


class Blocked(IntEnum):
    """What ends the lane of a law that does not drive ahead.

    - `NOTHING`: it drives, or it has 1.5 m of room and stands for reasons of its own.
    - `OBSTACLE`: something that returns a range.
    - `VANISHED`: something that no longer returns, and may be dark or too near to measure.
    - `UNSEEN`: a gap in the sensor's view.
    - `ITSELF`: beams that never change, and may end on the robot. A Body cures that.
    """

    NOTHING = 0
    OBSTACLE = 1
    VANISHED = 2
    UNSEEN = 3
    ITSELF = 4


class Outcome(IntEnum):
    """How a trial of two tones ended. Only the first is learned from.

    - `LEARNED`: it was answered, and the agent learned from the reward.
    - `PROBE`, `TIMED_ONLY`: it was a probe, or the agent is switched off.
    - `UNINFORMATIVE`: its scans say nothing of its length, or it lasted over 1.5 times the model's
      `max_interval_s` by the clock.
    - `HOLE`: its scans paused, or the model changed during it.
    - `NO_MODEL`: it came before there was a model.
    - `INTERRUPTED`: lost events or a new first tone cut it short, its estimate did not come within
      `answer_wait_s`, or its answer was due during a fault.
    - `UNANSWERED`: a link that reports every outcome gave none.
    """

    LEARNED = 0
    PROBE = 1
    TIMED_ONLY = 2
    UNINFORMATIVE = 3
    HOLE = 4
    NO_MODEL = 5
    INTERRUPTED = 6
    UNANSWERED = 7


# An EVENT with room for an estimate.
INPUT_EVENT = layout(
    kind=np.int32,
    channel=np.int32,
    number=np.int64,
    value=np.float64,
    low=np.float64,
    high=np.float64,
    informative=np.int64,
)

InputEvent = tuple[int, int, int, float, float, float, int]

# The sensor's, by the odometer: its pose since the first scan, and its velocity in its own frame.
MOTION_FIELDS = (
    *("x_m", "y_m", "heading_rad", "forward_m_s", "left_m_s", "turn_rad_s", "quality"),
    *("forward_variance", "left_variance", "turn_variance"),
)
# By a zone's schedule. Times are the wall clock's, and NaN where it knows none.
FORECAST_FIELDS = ("probability", "opens_s", "low_s", "high_s", "arrive_s", "period_s")
MOTION = layout(**dict.fromkeys(MOTION_FIELDS, np.float64))
FORECAST = layout(**dict.fromkeys(FORECAST_FIELDS, np.float64))

# The latest results of the work that is done beside the tick: see background.py.
REPORT = layout(
    motion=MOTION,
    pace=np.float64,  # Felt over real time.
    forecasts=np.dtype((np.float64, (MAX_ZONES, len(FORECAST_FIELDS)))),
    recalled_slot=np.int64,  # of the latest scan that has verdicts, or 0
    verdicts=VERDICTS,
    # A sensor that had noise now repeats one scan. Four bytes leave no padding for logs to hold.
    is_stuck=np.int32,
)

INPUTS = layout(
    scan_index=np.int64,  # The new scan's number in its feed, or NO_SCAN.
    first_sector=np.int64,  # The same for the new sectors,
    sector_count=np.int64,  # which are numbered on from it.
    disconnected=np.int64,
    sensor_ahead_m=np.float64,  # of the robot's centre, as far as the source knows
    sensor_left_m=np.float64,
    event_count=np.int64,
    events=np.dtype((np.uint8, (MAX_EVENTS, INPUT_EVENT.itemsize))),
    report=REPORT,
)

# A control law sees this record as `now`. Each group is written by the part that it names.
OUTPUTS = layout(
    # tick.py
    slot=bounded(np.int64),
    elapsed=np.int64,
    elapsed_s=np.float64,
    time_s=np.float64,
    news=np.int64,  # Every part adds its bits,
    actions=np.int64,  # and every learner takes its actions' numbers from this count.
    unclaimed_rewards=np.int64,
    wall_s=np.float64,
    felt_s=bounded(np.float64),
    pace=np.float64,
    # safety
    scans=np.int64,
    faults=np.int64,
    # timers
    requests=np.int64,
    intervals=np.dtype((np.float64, (MAX_INTERVALS, 4))),
    # trial: the latest, until the next begins
    tone=np.int64,
    interval_s=np.float64,
    seconds=np.float64,
    low=np.float64,
    high=np.float64,
    informative=np.int64,
    action=np.int64,
    action_number=np.int64,
    td_error=np.float64,
    reward=np.float64,
    outcome=np.int64,
    was_correct=np.int64,
    episodes=np.int64,
    correct=np.int64,
    skipped=np.int64,
    # acts
    act_now=np.int64,
    act_number=np.int64,
    act_reward=np.float64,
    acts=bounded(np.int64),
    rewarded_acts=np.int64,
    offered=np.int64,
    # cues
    cues=np.int64,  # A bit for each that is on.
    cue_action=np.int64,  # 0, except on the tick that the cue agent acts
    cue_action_number=np.int64,
    cue_reward=np.float64,
    cue_trials=np.int64,
    rewarded_cue_trials=np.int64,
    skipped_cue_trials=np.int64,
    cue_overflows=np.int64,  # Windows that the agent has given up for want of room.
    # zones
    zone_states=np.dtype((np.int64, (MAX_ZONES,))),
    zone_since_s=np.dtype((np.float64, (MAX_ZONES,))),
    # law
    blocked=np.int64,
    commands=np.dtype((np.float64, (LAW_COMMANDS,))),
    named_state=np.dtype((np.float64, (MAX_NAMES,))),
)

ENGINE = layout(
    # Written between ticks, by whoever runs them
    inputs=rebuilt(INPUTS),
    beams=bounded(np.int64, 0, MAX_BEAMS),
    scan_m=array(np.float32),
    sectors=rebuilt(array(np.uint8, ndim=2)),
    tick_s=rebuilt(np.float64),
    silence_punishes=np.bool_,  # An action whose outcome never comes earned nothing.
    expects_scans=np.bool_,
    faults_stop_actions=np.bool_,
    # Written by the tick. Each part's layout is in its module, in parts/.
    has_model=rebuilt(np.bool_),
    epoch_s=np.float64,  # The wall clock's time when `time_s` was 0.
    out=OUTPUTS,
    sight=BLOCK,
    safety=BLOCK,
    zones=BLOCK,
    timers=BLOCK,
    trial=BLOCK,
    acts=BLOCK,
    cues=BLOCK,
    law=BLOCK,
)

# The tick's one argument: addresses, which are no part of the state.
CALL = layout(
    engine=np.int64,
    elapsed=np.int64,
    timers=np.int64,
    timers_size=np.int64,  # 0 without a model
    law=np.int64,  # From here on they are entry points, and 0 for a part that is off.
    serve_zones=np.int64,
    serve_trial=np.int64,
    serve_timers=np.int64,
    serve_acts=np.int64,
    serve_cues=np.int64,
)


def unknown_report() -> np.ndarray:
    """Its motion is 0 with quality 0, so that a law that steers by it is not handed NaN."""
    report = np.zeros((), REPORT)
    report["pace"] = report["forecasts"] = np.nan
    for name in MOTION_FIELDS[-3:]:
        report["motion"][name] = np.inf
    return report
