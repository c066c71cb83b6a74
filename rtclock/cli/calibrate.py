"""The commands of a time model: make one, score it, and time an interval with it."""

from pathlib import Path
from typing import Annotated, Literal

import typer

import rtclock
from rtclock.cli.output import (
    JsonOption,
    check_figure_path,
    check_output,
    print_json,
    progress,
    save_figure,
    say,
    show,
    title_of,
)
from rtclock.cli.sources import (
    SourceArgument,
    SourceOptions,
    files_of,
    load_scans,
    with_source_options,
)
from rtclock.errors import InputError, check_number

MaxIntervalOption = Annotated[float, typer.Option(help="The longest interval to time, in seconds.")]
PriorOption = Annotated[
    Literal["uniform", "log-uniform"], typer.Option(help="The belief before any scan.")
]
SamplesOption = Annotated[
    int | None, typer.Option(help="How many of an interval's scans an estimate rests on.")
]
DurationOption = Annotated[
    float | None, typer.Option(help="Seconds of scans to use: by default a whole file, or 120.")
]


@with_source_options
def calibrate(
    source: SourceArgument,
    output: Annotated[Path, typer.Option("--output", "-o", help="The model file to write.")],
    options: SourceOptions,
    max_interval: MaxIntervalOption = 7.5,
    method: Annotated[
        Literal["motion", "paper"], typer.Option(help="Scan matching with OU, or OU alone.")
    ] = "motion",
    prior: PriorOption = "uniform",
    samples: SamplesOption = None,
    duration: DurationOption = None,
    force: Annotated[
        bool, typer.Option("--force", help="Replace a file of no kind that rtclock knows.")
    ] = False,
    json: JsonOption = False,
) -> None:
    """Fit a time model to a robot's scans.

    It replaces an older model, but never a state, a log or a recording.
    """
    from rtclock.perception.calibration import calibrate as calibration
    from rtclock.perception.model import describe_geometry
    from rtclock.storage import MODEL, OTHER, kind_of

    calibration.check_settings(max_interval, method, samples)
    check_output(output, MODEL, files_of(source), force)
    recording = load_scans(source, options, duration)
    with progress("Calibrating") as report:
        model = calibration.calibrate(
            recording, max_interval, method=method, prior=prior, samples=samples, progress=report
        )
    if force and output.is_file() and kind_of(output) == OTHER:
        output.resolve().unlink()
    model.save(output)
    if json:
        names = "method", "max_interval_s", "samples", "decay_per_s", "noise"
        facts = {"path": str(output), "scans": len(recording), "beams": model.angles_rad.size}
        print_json(facts | {name: getattr(model, name) for name in names})
        return
    print(f"Calibrated on {len(recording):,} scans of {describe_geometry(model.angles_rad)}.")
    show(f"Saved a {method} model for intervals up to {max_interval:g} s to {output}.")


_LEGEND = """\
error        mean |ln(perceived / true)|
accuracy     share on the right side of {boundary_s:.2f} s
coverage     share whose truth lies in the 90% interval
informative  share that the scans could time"""


@with_source_options
def evaluate(
    source: SourceArgument,
    options: SourceOptions,
    model: Annotated[
        Path | None, typer.Option(help="Score this model on all the scans, instead of a new one.")
    ] = None,
    max_interval: MaxIntervalOption = 7.5,
    prior: PriorOption = "uniform",
    samples: SamplesOption = None,
    trials: Annotated[int, typer.Option(help="How many intervals to time.")] = 400,
    duration: DurationOption = None,
    seed: Annotated[int, typer.Option(help="The seed of the trials, and of sim.")] = 0,
    plot: Annotated[
        Path | None, typer.Option(help="Draw perceived against true time: PNG, SVG or PDF.")
    ] = None,
    json: JsonOption = False,
) -> None:
    """Calibrate on the first half of the scans, and score on the second."""
    from rtclock.perception.calibration import calibrate as calibration

    calibration.check_settings(max_interval, "motion", samples)
    if plot:
        check_figure_path(plot)
    given = rtclock.load_model(model) if model else None
    recording = load_scans(source, options, duration, given.angles_rad if given else None)
    with progress("Evaluating") as report:
        result = rtclock.evaluate(
            recording,
            max_interval,
            model=given,
            prior=prior,
            samples=samples,
            trials=trials,
            seed=seed,
            progress=report,
        )
    longest_s, count = result.model.max_interval_s, result.true_s.size
    if json:
        scores = {name: score._asdict() for name, score in result.scores.items()}
        facts = {"trials": count, "max_interval_s": longest_s, "boundary_s": result.boundary_s}
        print_json(facts | scores[result.model.method] | {"scores": scores})
    else:
        part = "all the scans" if model else "the second half, calibrated on the first"
        print(f"{count} intervals of up to {longest_s:g} s from {part}.\n\n{result}\n")
        print(_LEGEND.format(boundary_s=result.boundary_s))
    if plot:
        from rtclock.perception.calibration.picture import draw_evaluation

        save_figure(draw_evaluation(result, title_of(source)), plot)
        say(f"wrote {plot}")


_SPARE_S = 3.0  # Read past the interval's end, since stamps may be out of order.


@with_source_options
def estimate(
    source: SourceArgument,
    model: Annotated[Path, typer.Option(help="A model from rtclock calibrate.")],
    from_s: Annotated[float, typer.Option("--from", help="Seconds after the first scan.")],
    to_s: Annotated[float, typer.Option("--to", help="Seconds after the first scan.")],
    options: SourceOptions,
    json: JsonOption = False,
) -> None:
    """Say how long one interval felt. The clock only chooses its scans."""
    check_number("--from", from_s, 0)
    check_number("--to", to_s, from_s, above=True)
    timer = rtclock.IntervalTimer(rtclock.load_model(model))
    recording = load_scans(source, options, to_s + _SPARE_S)
    timer.model.check_geometry(recording.angles_rad)
    times_s = recording.times_s - recording.times_s[0]
    if to_s > times_s.max() * (1 + 1 / max(len(recording) - 1, 1)) + 1e-6:
        raise InputError(
            f"--to is {to_s:g} s, but the scans end {times_s.max():.1f} s after the first: "
            "count --from and --to from the start of the source."
        )
    first, last = sorted(int(abs(times_s - end_s).argmin()) for end_s in (from_s, to_s))
    found = timer.measure(recording.ranges_m[first : last + 1])
    true_s, scans = float(times_s[last] - times_s[first]), last - first + 1
    if json:
        print_json(found._asdict() | {"true_s": true_s, "scans": scans, "cue": timer.cue})
        return
    print(f"Perceived {found.seconds:.2f} s (90% interval {found.low:.2f} to {found.high:.2f} s).")
    print(f"By the clock, its {scans} scans span {true_s:.2f} s.")
    if not found.informative:
        print(
            "Not informative: too few scans, too little change, or longer than the model's "
            f"{timer.model.max_interval_s:g} s."
        )
