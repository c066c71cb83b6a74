"""A user's control law, compiled so that the tick can call it by address."""

import inspect
import pickle
import re
from collections.abc import Callable, Iterable, Mapping
from types import ModuleType
from typing import Any

import numba
import numpy as np
from numba.core.serialize import dumps
from numba.extending import intrinsic

from rtclock.engine.parts.law import LAW, ZONE_VIEW, rewind_failure
from rtclock.engine.parts.sight import SIGHT
from rtclock.engine.robot import Robot
from rtclock.engine.settings import check_name
from rtclock.engine.state import ENGINE, MAX_NAMES
from rtclock.errors import InputError, check_number
from rtclock.primitives.block import Block, layout
from rtclock.primitives.memory import header, record_at, view
from rtclock.primitives.pipeline import HelperCompiler

LawFunction = Callable[..., None]
Numbers = Mapping[str, float]

_NO_WRAPPERS = {"no_cfunc_wrapper": True, "no_cpython_wrapper": True}
_ALLOCATION = re.compile(r"call .*@NRT_MemInfo_(alloc|new_varsize)")
_TIME_WORDS = {"felt_s", "pace", "intervals", "start_interval", "read_interval", "push_tone"}
_TIME_WORDS |= {"tone", "interval_s", "seconds", "low", "high", "informative"}


class ControlLaw:
    """A function of one Robot, which Numba compiles and an engine runs last in every tick.

    `state` names the law's own numbers, and gives their first values. They are logged, plotted and
    shown live, and a state file holds those named in `keep`. `params` are numbers that Python can
    change during a run, with `set`. Each dict holds up to 32. A law that needs neither may be
    handed over as a plain function.

    A law is refused if it does not compile or would allocate memory. Indexing is checked; give
    functions that it calls `@njit(boundscheck=True)` for the same. A law that raises, gives NaN or
    does not return is not called again, and its commands are 0. Under `Engine.step`, one that does
    not return holds up its caller.
    """

    def __init__(
        self,
        function: LawFunction,
        state: Numbers | None = None,
        params: Numbers | None = None,
        keep: Iterable[str] = (),
    ) -> None:
        self.function = getattr(function, "py_func", function)
        _check_arguments(self.function)
        self.name = self.function.__qualname__
        self.params = _named_numbers("parameter", params or {})
        self.defaults = self.params  # So that a log can tell `with_params` from an edit.
        self.state = _named_numbers("state", {} if state is None else state)
        self.keep = (keep,) if isinstance(keep, str) else tuple(keep)
        if unknown := set(self.keep) - set(self.state):
            raise InputError(f"keep names {min(unknown)!r}, which is not in the law's state.")
        self._compiled: dict[tuple[str, ...], CompiledLaw] = {}

    def __deepcopy__(self, _: object) -> "ControlLaw":
        return self

    def __reduce__(self) -> tuple[Any, ...]:
        # By value, since a decorated function's own name leads to this object instead.
        return _unpickle, (dumps(self.function), self.state, self.params, self.keep)

    @property
    def reads_time(self) -> bool:
        """Whether it may use felt time, tones or intervals, which need a model."""
        return _mentions(self.function, _TIME_WORDS, set())

    def check_params(self, params: Numbers) -> dict[str, float]:
        if unknown := params.keys() - self.params.keys():
            raise InputError(
                f"The law {self.name} has no parameter {min(unknown)!r}; it has {[*self.params]}."
            )
        return _named_numbers("parameter", params)

    def with_params(self, **params: float) -> "ControlLaw":
        """The same law with other first values, which does not compile again."""
        twin = object.__new__(ControlLaw)
        vars(twin).update(vars(self), params=self.params | self.check_params(params))
        return twin

    def compile(self, zones: Iterable[str] = ()) -> "CompiledLaw":
        """For an engine with zones of these names."""
        if (names := tuple(zones)) not in self._compiled:
            self._compiled[names] = CompiledLaw(self, names)
        return self._compiled[names]


def control_law(
    *, state: Numbers | None = None, params: Numbers | None = None, keep: Iterable[str] = ()
) -> Callable[[LawFunction], ControlLaw]:
    """A decorator that makes a ControlLaw, and takes the same keywords.

    Under `@control_law(state={"stops": 0}, params={"speed": 0.3})`, a function of `robot` can count
    in `robot.state.stops` and read `robot.params.speed`.
    """
    return lambda function: ControlLaw(function, state, params, keep)


def as_law(law: ControlLaw | LawFunction | None) -> ControlLaw | None:
    return law if law is None or isinstance(law, ControlLaw) else ControlLaw(law)


def _unpickle(function: bytes, *arguments: Any) -> ControlLaw:
    return ControlLaw(pickle.loads(function), *arguments)


def _check_arguments(function: Any) -> None:
    count = function.__code__.co_argcount if inspect.isfunction(function) else 0
    if count == 4:
        scan, now, state, commands = function.__code__.co_varnames[:count]
        raise InputError(
            f"A control law takes one argument. Rewrite {function.__name__} as:\n"
            '    @rtclock.control_law(state={"first": 0})  # Name each number that it keeps.\n'
            f"    def {function.__name__}(robot):\n"
            f"        {scan}, {now}, {commands} = robot.scan_m, robot.now, robot.commands\n"
            f"        ...  # as before, with robot.state.first in place of {state}[0]\n"
            "Then let it stop on robot.clearance(width_m), which knows what the raw scan does not."
        )
    if count != 1:
        raise InputError("A control law is a function of one argument: def law(robot).")


def _mentions(value: Any, words: set[str], visited: set[Any]) -> bool:
    """Whether a function, or any that it calls, has one of these names in it."""
    if isinstance(value, ModuleType):  # What it calls there could be anything.
        return value.__name__.partition(".")[0] not in ("math", "numpy", "rtclock")
    function = getattr(value, "py_func", value)
    if not inspect.isfunction(function) or function in visited:
        return False
    visited.add(function)
    used, code = inspect.getclosurevars(function), function.__code__
    if words & set(code.co_names) or any(map(inspect.iscode, code.co_consts)):
        return True
    return any(
        _mentions(each, words, visited) for each in {**used.globals, **used.nonlocals}.values()
    )


def _named_numbers(what: str, numbers: Numbers) -> dict[str, float]:
    if not isinstance(numbers, Mapping) or len(numbers) > MAX_NAMES:
        raise InputError(
            f"A law's {what} is a dict of up to {MAX_NAMES} names, each with its number."
        )
    for name, value in numbers.items():
        check_name(f"A law's {what}", name)
        may_be_nan = what == "state" and isinstance(value, float)
        if not (may_be_nan or isinstance(value, np.bool_ | bool)):
            check_number(f"The {what} {name}", value)
    return {name: float(value) for name, value in numbers.items()}


class CompiledLaw:
    def __init__(self, law: ControlLaw, zones: tuple[str, ...]) -> None:
        self.name = law.name
        function = numba.njit(boundscheck=True, **_NO_WRAPPERS)(law.function)
        self._call = _caller(law, function, zones)
        try:
            self._entry = _guarded(self._call)
        except KeyError as error:  # How Numba reports a record's missing field.
            raise InputError(
                f"The control law {law.name} does not compile: nothing is named {error}. It has "
                f"state {list(law.state)}, params {list(law.params)} and zones {list(zones)}."
            ) from None
        except Exception as error:
            raise InputError(f"The control law {law.name} does not compile.\n{error}") from None
        if _ALLOCATION.search(function.inspect_llvm(function.signatures[0])):
            raise InputError(
                f"The control law {law.name} would allocate memory on every tick. It must not "
                "create arrays or lists (`a * 2` and `a[a > 0]` do): use loops, slices and `state`."
            )
        self.address: int = self._entry.address

    def explain_failure(self, engine: Block) -> str:
        """Why the law failed, found by running it again on a copy of what it was given."""
        copy = engine.over(engine.bytes.copy())
        rewind_failure(copy)
        try:
            numba.njit(self._call)(copy.address)
        except Exception as error:
            return f"the control law {self.name} raised {type(error).__name__}: {error}"
        return f"the control law {self.name} gave a command that is not a finite number"


@intrinsic
def _read_only(_: Any, array: Any) -> Any:
    return array.copy(readonly=True)(array), lambda context, builder, signature, args: args[0]


def _record(names: Iterable[str], kind: Any = np.float64) -> np.dtype:
    return layout(**dict.fromkeys(names, kind) or {"nothing": kind})


def _caller(law: ControlLaw, function: Any, zone_names: tuple[str, ...]) -> Any:
    state, params = _record(law.state), _record(law.params)
    zones = _record(zone_names, ZONE_VIEW)

    def call(address: int) -> None:
        e = record_at(address, ENGINE)
        p, sight = header(view(e.law), LAW), header(view(e.sight), SIGHT)
        robot = Robot(
            _read_only(view(sight.seen_m)[: e.beams]),
            _read_only(view(sight.angles_rad)[: e.beams]),
            _read_only(view(p.ages_s)[: e.beams]),
            p.now,
            p.motion,
            header(view(p.zones), zones),
            header(p.now.named_state[:], state),
            header(view(p.parameters), params),
            p.now.commands[:],
            sight,
            p.lane,
            p.asks,
        )
        function(robot)

    return call


def _guarded(function: Callable[[int], None]) -> Any:
    call = numba.njit(pipeline_class=HelperCompiler, **_NO_WRAPPERS)(function)
    call.compile((numba.int64,))

    def guarded(address: int) -> int:
        try:
            call(address)
        except Exception:
            return 0
        return 1

    return numba.cfunc("int64(int64)")(guarded)
