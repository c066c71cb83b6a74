"""An engine's settings."""

import math
from keyword import iskeyword
from typing import Annotated, Any, Literal

import msgspec

from rtclock.engine.state import MAX_CUES, MAX_INTERVALS, MAX_ZONES
from rtclock.errors import InputError, check_integer, check_number
from rtclock.models.agents.discrimination_task import DiscriminationTask
from rtclock.models.periodic.fixed_interval_task import FixedIntervalTask
from rtclock.perception.body import Body
from rtclock.perception.zones import Zone
from rtclock.settings import about

LEARNERS = ("agent", "period", "automaton", "cue")
REMEMBERED_ACTS = 1024
_DURATIONS = (
    "step_s",
    "answer_wait_s",
    "min_gap_s",
    "reward_wait_s",
    "max_period_s",
    "hole_s",
    "cue_step_s",
    "cue_trial_s",
)
_DAY_S = 86_400.0
_MIN_RATE_HZ, _MAX_RATE_HZ = 1, 100_000


def period_of(rate_hz: float) -> float:
    return 1 / check_number("The rate", rate_hz, _MIN_RATE_HZ, _MAX_RATE_HZ)


def check_name(what: str, name: str) -> None:
    """A law reads names as attributes, and logs and plots show them."""
    if not (isinstance(name, str) and name.isascii() and name.isidentifier()) or iskeyword(name):
        raise InputError(f"{what} needs a name that Python allows, such as front_door: {name!r}.")


class EngineSettings(msgspec.Struct, frozen=True, forbid_unknown_fields=True):
    tick_s: Annotated[float, about("From 10 us to 1 s between ticks.", in_file="rate_hz")] = 0.001
    seed: Annotated[int, about("Seeds the learners and the built-in tasks.", in_file="seed")] = 0
    frozen: Annotated[
        bool, about("Act on what was learned, and learn nothing.", "--frozen/--no-frozen")
    ] = False
    body: Annotated[Body | None, about("The robot's outline, as a Body.", in_file="[body]")] = None
    hole_s: Annotated[
        float, about("Scans are stale after 3.5 of their periods or 0.9 s, but never before this.")
    ] = 0.35
    miss_budget: Annotated[
        float, about("Outputs go safe if more than this share of a second's slots are missed.")
    ] = 0.2
    open_space: Annotated[
        bool, about("Take any wide sector without a return for free space, even if it had returns.")
    ] = False
    strict: Annotated[
        bool, about("Take any wide sector without a return for unknown, and stop for a lone beam.")
    ] = False
    motion: Annotated[
        bool | None, about("Run the odometer. Default: in a loop, or with a law or a zone.")
    ] = None
    zones: Annotated[
        dict[str, Zone], about("Up to 8 Zones to watch, by name.", in_file="[zones.NAME]")
    ] = {}
    timezone: Annotated[
        str, about("The time zone of the schedules, such as Europe/Berlin, or local.")
    ] = "local"
    perceives_time: Annotated[
        bool | None, about("Time tones and intervals. Default: on, unless a law has no use for it.")
    ] = None
    intervals: Annotated[int, about("How many timers `start_interval` has, up to 8.")] = 4
    learners: Annotated[
        tuple[str, ...],
        about(
            "Any of agent, cue, and period or automaton. Beside a law there are none unless they "
            "are named, and run starts those of its task.",
            "--learners",
            "A,B",
        ),
    ] = ("agent", "period")
    discrimination: Annotated[
        DiscriminationTask | None,
        about("Make up the tones and rewards of this task.", in_file="[discrimination]"),
    ] = None
    fixed_interval: Annotated[
        FixedIntervalTask | None,
        about("Make up the rewards of this task.", in_file="[fixed_interval]"),
    ] = None
    step_s: Annotated[float, about("The timing agent's step, unless a task gives one.")] = 0.375
    answer_wait_s: Annotated[float, about("How long an agent's action awaits its reward.")] = 2.0
    min_gap_s: Annotated[float, about("The periodic learner's least time between acts.")] = 0.25
    reward_delay_s: Annotated[float, about("The soonest that an act's reward comes.")] = 0.0
    reward_wait_s: Annotated[float, about("The latest that an act's reward comes.")] = 1.0
    max_period_s: Annotated[float, about("The longest period of rewards to look for.")] = 60.0
    hold_s: Annotated[float | None, about("How long a periodic reward waits, if known.")] = None
    search_budget: Annotated[
        int,
        about("After this many unrewarded acts in a row, the search for a period slows tenfold."),
    ] = 500
    start_cues: Annotated[tuple[int, ...], about("The cues that start a cue agent's trial.")] = (0,)
    cue_clock: Annotated[
        Literal["wall", "felt"], about("The time by which the cue agent steps: wall or felt.")
    ] = "wall"
    cue_step_s: Annotated[float, about("The cue agent's step, by its clock.")] = 0.05
    cue_trial_s: Annotated[float, about("The cue agent's longest trial, by its clock.")] = 60.0
    agent: Annotated[
        dict[str, Any], about("More arguments for TimingAgent. Python may give a trained one.")
    ] = {}
    period_learner: Annotated[dict[str, Any], about("As `agent`, for PeriodLearner.")] = {}
    automaton: Annotated[dict[str, Any], about("As `agent`, for SbfAutomaton.")] = {}
    cue_agent: Annotated[dict[str, Any], about("As `agent`, for CueAgent.")] = {}

    def __post_init__(self) -> None:
        check_number("tick_s", self.tick_s, 1 / _MAX_RATE_HZ, 1 / _MIN_RATE_HZ)
        check_integer("seed", self.seed)
        check_integer("intervals", self.intervals, 0, MAX_INTERVALS)
        check_number("miss_budget", self.miss_budget, 0, 1, above=True)
        for name in _DURATIONS:
            check_number(name, getattr(self, name), 0, _DAY_S, above=True)
        if self.hold_s is not None:
            check_number("hold_s", self.hold_s, 0, _DAY_S, above=True)
        if check_number("reward_delay_s", self.reward_delay_s, 0) >= self.reward_wait_s:
            raise InputError(
                "No reward could be credited: raise reward_wait_s above reward_delay_s."
            )
        if self.slots(self.reward_wait_s) > REMEMBERED_ACTS * self.slots(self.min_gap_s):
            raise InputError(
                f"At most {REMEMBERED_ACTS:,} acts can await rewards: raise min_gap_s, or "
                "lower reward_wait_s."
            )
        if not isinstance(self.learners, list | tuple | set) or set(self.learners) - set(LEARNERS):
            raise InputError(f"learners is a list from {LEARNERS}, not {self.learners!r}.")
        if {"period", "automaton"} <= set(self.learners):
            raise InputError("The learners period and automaton do the same job: choose one.")
        tasks = (("discrimination", DiscriminationTask), ("fixed_interval", FixedIntervalTask))
        for name, kind in (*tasks, ("body", Body)):
            if not isinstance(getattr(self, name), kind | None):
                raise InputError(f"{name} must be a {kind.__name__} or None.")
        self._check_cues_and_zones()
        if self.needs_timing:
            self.require_timing("The timing agent, tones and felt time")

    def _check_cues_and_zones(self) -> None:
        if self.cue_clock not in ("wall", "felt"):
            raise InputError(f"cue_clock is 'wall' or 'felt', not {self.cue_clock!r}.")
        if self.cue_clock == "felt" and self.motion is False:
            raise InputError("Felt time is worked out with the motion: leave out motion=False.")
        if not isinstance(self.start_cues, list | tuple) or not self.start_cues:
            raise InputError(f"start_cues is a list of cues, not {self.start_cues!r}.")
        for cue in self.start_cues:
            check_integer("A start cue", cue, 0, MAX_CUES - 1)
        if not isinstance(self.zones, dict) or len(self.zones) > MAX_ZONES:
            raise InputError(f"zones is a dict of up to {MAX_ZONES} names, each with its Zone.")
        for name, zone in self.zones.items():
            if not isinstance(zone, Zone):
                raise InputError(f"The zone {name!r} must be an rtclock.Zone, not {zone!r}.")
            check_name("A zone", name)
        sounding = [name for name, zone in self.zones.items() if zone.tones]
        if len(sounding) + bool(self.discrimination) > 1:
            raise InputError(f"Tones come from one place, and the zone {sounding[0]} is a second.")

    @property
    def decision_s(self) -> float:
        return self.discrimination.step_s if self.discrimination else self.step_s

    @property
    def needs_timing(self) -> bool:
        """Whether some other setting needs `perceives_time`."""
        tones = self.discrimination or any(zone.tones for zone in self.zones.values())
        return bool(tones) or "agent" in self.learners or self.cue_clock == "felt"

    def require_timing(self, what: str) -> None:
        if self.perceives_time is False:
            raise InputError(f"{what} need an engine that is built with perceives_time=True.")

    def slots(self, seconds: float) -> int:
        """The fewest whole ticks that last this long."""
        return max(1, math.ceil(round(seconds / self.tick_s, 6)))
