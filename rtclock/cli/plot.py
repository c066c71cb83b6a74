from pathlib import Path
from typing import Annotated

import typer

from rtclock.cli.logs import LogArgument, refuse_to_replace
from rtclock.cli.output import JsonOption, check_figure_path, print_json
from rtclock.errors import require_extra


def plot(
    log: LogArgument,
    output: Annotated[
        Path | None, typer.Option("--output", "-o", help="PNG, SVG or PDF; by default LOG.png.")
    ] = None,
    json: JsonOption = False,
) -> None:
    """Draw a run: perceived time, learning and timing."""
    require_extra("rosbags", "ros")
    output = output or log.with_suffix(".png")
    check_figure_path(output)
    from rtclock.runtime.log.history import read_history
    from rtclock.runtime.log.picture import draw_run

    figure = draw_run(read_history(log), log.name)
    refuse_to_replace(log, output)
    figure.savefig(output, dpi=110)
    if json:
        print_json({"figure": str(output)})
    else:
        print(f"wrote {output}")
