"""The commands that work on a run's log, and how a command is told its control law."""

import dataclasses
import io
import runpy
import sys
from collections.abc import Iterator
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any, Literal

import typer

from rtclock.cli.output import (
    JsonOption,
    check_figure_path,
    print_json,
    progress,
    save_figure,
    say,
    show,
    title_of,
)
from rtclock.errors import InputError, require_extra

if TYPE_CHECKING:
    from rtclock.runtime.log.replayer import Replay

_MOST_SPANS = 20
LogArgument = Annotated[Path, typer.Argument(help="A log from `rtclock run --record`.")]
LawOption = Annotated[
    str | None, typer.Option(metavar="FILE.py:NAME", help="A control law. The file is run.")
]


def load_law(spec: str | None) -> Any:
    """The function or ControlLaw that the user named."""
    if spec is None:
        return None
    file, _, name = spec.rpartition(":")
    if not Path(file).is_file():
        raise InputError(f"A control law is named as FILE.py:NAME, and {spec!r} names no file.")
    try:
        names = runpy.run_path(file)
    except InputError:
        raise
    except Exception as error:
        raise InputError(f"Running {file} raised {type(error).__name__}: {error}") from error
    if name not in names:
        raise InputError(f"{file} defines no {name!r}.")
    return names[name]


def read_params(options: list[str] | None) -> dict[str, float]:
    params = {}
    for option in options or ():
        name, _, value = option.partition("=")
        try:
            params[name.strip()] = float(value)
        except ValueError:
            raise InputError(f"--param takes NAME=NUMBER, such as speed=0.3: {option!r}.") from None
    return params


def replay(
    log: LogArgument,
    law: LawOption = None,
    param: Annotated[
        list[str] | None, typer.Option(metavar="NAME=X", help="Try another value of a parameter.")
    ] = None,
    alone: Annotated[bool, typer.Option("--alone", help="Leave out earlier parts.")] = False,
    json: JsonOption = False,
) -> None:
    """Run a log through the same tick; fail unless all of it matches, bit for bit."""
    import rtclock

    with progress("Replaying"):
        result = rtclock.replay(log, load_law(law), params=read_params(param), alone=alone)
    for line in (*_verdict(result), *_commands(result)):
        (say if json else show)(line)
    if json:
        print_json({"identical": result.identical, **dataclasses.asdict(result)})
    raise typer.Exit(0 if result.identical else 1)


def _verdict(result: "Replay") -> Iterator[str]:
    lacks = {
        f"{result.unchecked:,} ticks are missing or cannot be checked": result.unchecked,
        f"parts are missing ({result.missing_parts:,})": result.missing_parts,
        f"it is damaged (in {result.damaged:,} of its places)": result.damaged,
        "a run has no end: it was killed, lost its power or its disk, or is still going": (
            result.cut_off
        ),
    }
    reasons = "; ".join(reason for reason, holds in lacks.items() if holds)
    if result.difference:
        yield f"differs at tick {result.first_difference}: {result.difference}"
        if reasons:
            yield f"it is also incomplete: {reasons}"
    elif result.identical:
        yield f"identical: all {result.matched:,} ticks match"
    else:
        word = "cut off" if result.cut_off else "incomplete"
        yield f"{word}: {result.matched:,} ticks match, but {reasons or 'it has none'}"
    if result.first_tick:
        yield f"it begins at tick {result.first_tick:,}: the run's earlier parts are not in it"
    yield from result.changes


def _commands(result: "Replay") -> Iterator[str]:
    if not (spans := result.commands):
        return
    worst = max(spans, key=lambda span: span.largest)
    yield (
        f"commands differ by at most {worst.largest:.4f}: "
        f"command {worst.channel} at {worst.at_s:.3f} s"
    )
    yield "command   from (s)     to (s)  largest     at (s)   logged      new"
    for each in spans[:_MOST_SPANS]:
        run = f"  in run {each.run}" if result.runs > 1 else ""
        yield (
            f"{each.channel:7} {each.from_s:10.3f} {each.to_s:10.3f} {each.largest:8.4f} "
            f"{each.at_s:10.3f} {each.logged:+8.4f} {each.new:+8.4f}{run}"
        )
    if len(spans) > _MOST_SPANS:
        yield f"and {len(spans) - _MOST_SPANS:,} more spans, which --json lists"


def plot(
    log: LogArgument,
    output: Annotated[
        Path | None, typer.Option("--output", "-o", help="PNG, SVG or PDF; by default LOG.png.")
    ] = None,
    json: JsonOption = False,
) -> None:
    """Draw what a run has: its law, motion, felt time, zones, cues, learning and timing."""
    require_extra("rosbags", "ros")
    output = output or log.with_suffix(".png")
    check_figure_path(output, [log])
    from rtclock.runtime.log.history import read_history
    from rtclock.runtime.log.picture import draw_run

    save_figure(draw_run(read_history(log), title_of(log)), output)
    if json:
        print_json({"figure": str(output)})
    else:
        show(f"wrote {output}")


def trials(
    log: LogArgument,
    output: Annotated[Path | None, typer.Option("--output", "-o", help="A CSV file.")] = None,
    task: Annotated[
        Literal["discrimination", "cue", "fixed-interval"] | None,
        typer.Option(help="By default the first of these that the log has trials of."),
    ] = None,
    json: JsonOption = False,
) -> None:
    """Write a run's trials as CSV, with the columns of `reproduce`."""
    require_extra("rosbags", "ros")
    from rtclock.runtime.log.history import read_history
    from rtclock.storage import TABLE, check_replaceable, replace_atomically
    from rtclock.trial_table import write_csv

    if output:
        check_replaceable(output, TABLE, inputs=[log])
    history = read_history(log)
    tables = {
        "discrimination": history.discrimination_trials(),
        "cue": history.cue_trials(),
        "fixed-interval": history.fixed_interval_trials(),
    }
    with_trials = [each for each in tables.values() if each["trial"].size]
    table = tables[task] if task else next(iter(with_trials), tables["discrimination"])
    if output:
        text = io.StringIO()
        write_csv(text, table)
        with replace_atomically(output) as file:
            file.write(text.getvalue().encode())
    if json:
        print_json(table)
    elif not output:
        write_csv(sys.stdout, table)


def rewrite(
    log: LogArgument,
    output: Annotated[Path, typer.Option("--output", "-o", help="A new MCAP file.")],
    json: JsonOption = False,
) -> None:
    """Copy a log and its parts, even if cut off by a crash, into one indexed MCAP."""
    require_extra("rosbags", "ros")
    from rtclock.runtime.log.rewrite import rewrite_log
    from rtclock.storage import LOG, check_replaceable

    check_replaceable(output, LOG, inputs=[log])
    if output.exists():
        raise InputError(f"{output} exists already: name a new file.")
    with progress("Rewriting"):
        messages = rewrite_log(log, output)
    if json:
        print_json({"log": str(output), "messages": messages})
    else:
        show(f"wrote {messages:,} messages to {output}")
