"""Runs an experiment, a sweep of one of its settings, or all the experiments."""

import math
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from functools import partial
from importlib import import_module
from pathlib import Path
from types import ModuleType
from typing import Any

import numpy as np

from rtclock.errors import InputError, require_extra
from rtclock.experiments.experiment import BaseSettings, Figure
from rtclock.experiments.report import Result, check_formats, write_report
from rtclock.experiments.settings import Values, build_settings, from_arguments, plain, read_config
from rtclock.storage import FilePath
from rtclock.trial_table import Table, table

EXPERIMENTS = (
    "scalar",
    "discrimination",
    "context",
    "felt-time",
    "conditioning",
    "fixed-interval",
    "peak",
)
MAX_SWEEP_VALUES = 1000
_SWEEP = "sweep."
_SWEEP_COLUMNS = 3


@dataclass(frozen=True)
class _Plan:
    """Checked settings: one run, or one for each value of the setting `swept`."""

    name: str
    runs: list[BaseSettings]
    swept: str
    values: list[Any]


def reproduce(
    name: str,
    out: FilePath | None = None,
    *,
    config: FilePath | None = None,
    sweep: Mapping[str, Sequence[Any]] | None = None,
    figures: bool = True,
    formats: str | Sequence[str] = "png",
    **settings: Any,
) -> Result:
    """Run an experiment, or "all", and write its figures, tables and summary into `out` if given.

    `name` is "scalar", "discrimination", "context", "felt-time", "conditioning", "fixed-interval"
    or "peak". `settings` override those in the TOML file `config`. A group takes a dict, as in
    `task={"boundary_s": 1.5}`. `sweep={"task.boundary_s": [1.0, 2.0]}` runs once for each value.
    The figures' `formats` may be any of "png", "pdf" and "svg".

    The result prints its `claims`. It also has `measures`, `tables` of NumPy columns and `files`.
    For a sweep or for "all", `parts` holds each run's own result. The limits are 10,000 seeds,
    1,000 values in a sweep, and 10^8 simulated scans in an experiment.
    """
    settings |= {"sweep": sweep} if sweep else {}
    drawn = [formats] if isinstance(formats, str) else formats
    return run_with(name, settings, out, config, drawn if figures else [])


def run_with(
    name: str,
    settings: Mapping[str, Any],
    out: FilePath | None,
    config: FilePath | None,
    formats: Sequence[str],
    announce: Callable[[str], None] = lambda label: None,
) -> Result:
    """`reproduce`, for settings of any name. `announce` is told of each run as it begins."""
    names, formats = _names(name), check_formats(formats)
    stored = read_config(config) if config is not None else {}
    given = from_arguments(settings)
    plans = [_plan(each, _override(_own(each, stored), _own(each, given))) for each in names]
    folder = None if out is None else Path(out)
    if folder:
        if formats:
            require_extra("matplotlib", "plot")
        folder.mkdir(parents=True, exist_ok=True)
    results = {plan.name: _carry_out(plan, folder, formats, announce) for plan in plans}
    if name != "all":
        return results[name]
    whole = Result(name, "Every experiment.", parts=results)
    if folder:
        write_report(whole, {}, folder, formats)
    return whole


def default_settings(name: str) -> str:
    """An experiment's settings as TOML, to edit and pass as `config`."""
    defaults = {each: plain(_module(each).Settings()) for each in _names(name)}
    return Result(name, "", defaults.get(name, defaults)).toml()


def _names(name: str) -> Sequence[str]:
    if name not in (*EXPERIMENTS, "all"):
        raise InputError(f"There is no experiment {name!r}. Try: {', '.join(EXPERIMENTS)} or all.")
    return EXPERIMENTS if name == "all" else [name]


def _module(name: str) -> ModuleType:
    return import_module(f"rtclock.experiments.{name.replace('-', '_')}")


def _own(name: str, values: Values) -> Values:
    """Settings under an experiment's name are for it alone, and win over the shared ones."""
    shared, mine = {}, {}
    for key, value in values.items():
        owner, dot, _ = key.removeprefix(_SWEEP).partition(".")
        if not dot or owner not in EXPERIMENTS:
            shared[key] = value
        elif owner == name:
            mine[key.replace(f"{name}.", "", 1)] = value
    return shared | mine


def _override(stored: Values, given: Values) -> Values:
    """A file's sweep gives way to another sweep, or to a value for the setting that it sweeps."""
    sweeps_anew = any(key.startswith(_SWEEP) for key in given)
    return {
        key: value
        for key, value in stored.items()
        if not (key.startswith(_SWEEP) and (sweeps_anew or key.removeprefix(_SWEEP) in given))
    } | given


def _plan(name: str, values: Values) -> _Plan:
    build = partial(build_settings, name, _module(name).Settings)
    sweeps = {k.removeprefix(_SWEEP): values.pop(k) for k in list(values) if k.startswith(_SWEEP)}
    if not sweeps:
        return _Plan(name, [build(values)], "", [])
    if len(sweeps) > 1:
        raise InputError(f"Sweep one setting at a time, not {' and '.join(sweeps)}.")
    ((swept, each),) = sweeps.items()
    if not isinstance(each, list | tuple) or not 1 <= len(each) <= MAX_SWEEP_VALUES:
        raise InputError(f"A sweep of {swept} needs a list of 1 to {MAX_SWEEP_VALUES:,} values.")
    if len(set(map(str, each))) < len(each):
        raise InputError(f"The sweep of {swept} repeats a value: give each once.")
    return _Plan(name, [build(values | {swept: v}) for v in each], swept, list(each))


def _carry_out(
    plan: _Plan, folder: Path | None, formats: Sequence[str], announce: Callable[[str], None]
) -> Result:
    if not plan.swept:
        announce(plan.name)
        return _run(plan.name, plan.runs[0], folder, formats)
    parts = {}
    for number, (value, settings) in enumerate(zip(plan.values, plan.runs, strict=True), 1):
        label = f"{plan.swept} = {value}"
        announce(f"{plan.name} with {label}")
        own_folder = folder and folder / f"{plan.name}-{number}"
        parts[label] = _run(plan.name, settings, own_folder, formats)
    measured = _sweep_table(plan, list(parts.values()))
    stored = plain(plan.runs[0]) | {"sweep": {plan.swept: plan.values}}
    result = Result(plan.name, f"A sweep of {plan.swept}.", stored, parts=parts)
    result.tables["sweep"] = measured
    if folder:
        write_report(result, {"sweep": partial(_draw_sweep, measured)}, folder, formats)
    return result


def _run(name: str, settings: BaseSettings, folder: Path | None, formats: Sequence[str]) -> Result:
    module = _module(name)
    found, title = module.run(settings), (module.__doc__ or "").partition("\n")[0]
    measures = {key: float(value) for key, value in found.measures.items()}
    result = Result(name, title, plain(settings), found.claims, measures, found.tables)
    if folder:
        write_report(result, found.figures, folder, formats)
    return result


def _sweep_table(plan: _Plan, results: list[Result]) -> Table:
    numeric = all(isinstance(value, int | float) for value in plan.values)
    names = dict.fromkeys(name for result in results for name in result.measures)
    measures = {name: [each.measures.get(name, math.nan) for each in results] for name in names}
    measures.pop(plan.swept, None)
    swept = np.array(plan.values if numeric else [str(value) for value in plan.values])
    return table(**{plan.swept: swept}, **measures)


def _draw_sweep(measured: Table, figure: Figure) -> None:
    (swept, values), *measures = measured.items()
    rows = math.ceil(len(measures) / _SWEEP_COLUMNS)
    figure.set_size_inches(10, 2.8 * rows)
    order = np.argsort(values) if values.dtype.kind != "U" else np.arange(values.size)
    for index, (name, column) in enumerate(measures, 1):
        axes = figure.add_subplot(rows, _SWEEP_COLUMNS, index, xlabel=swept, title=name)
        axes.plot(values[order], column[order], "o-")
