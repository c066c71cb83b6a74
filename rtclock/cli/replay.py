import dataclasses

import typer

from rtclock.cli.logs import LawOption, LogArgument, load_law
from rtclock.cli.output import JsonOption, print_json, progress, say


def replay(log: LogArgument, law: LawOption = None, json: JsonOption = False) -> None:
    """Run a log through the same tick; fail unless all of it matches, bit for bit."""
    import rtclock

    with progress("Replaying"):
        result = rtclock.replay(log, load_law(law))
    tell = say if json else print
    if result.identical:
        tell(f"identical: all {result.matched:,} ticks match")
    elif result.difference:
        tell(f"differs at tick {result.first_difference}: {result.difference}")
    else:
        tell(
            f"incomplete: {result.matched:,} ticks match, {result.unchecked:,} cannot be checked "
            f"and {result.damaged:,} messages are damaged"
        )
    if json:
        print_json({"identical": result.identical, **dataclasses.asdict(result)})
    raise typer.Exit(0 if result.identical else 1)
