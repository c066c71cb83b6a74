"""What every command prints with: results on standard output, all else on standard error."""

import sys
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import Annotated, Any

import msgspec
import typer

from rtclock.errors import InputError, require_extra

JsonOption = Annotated[
    bool, typer.Option("--json", help="Print one JSON object; all else goes to standard error.")
]


def say(message: str) -> None:
    with suppress(OSError):  # A full disk or a closed terminal must not stop a robot.
        print(f"{message}\n", end="", file=sys.stderr, flush=True)  # Whole, among threads.


def print_json(result: Any) -> None:
    """Dataclasses and NumPy values are welcome. NaN and inf become null."""
    print(msgspec.json.encode(result, enc_hook=lambda value: value.tolist()).decode(), flush=True)


def check_figure_path(path: Path) -> None:
    """Refuse now what could not be drawn later."""
    require_extra("matplotlib", "plot")
    if path.suffix.lower() not in (".png", ".svg", ".pdf"):
        raise InputError(f"Cannot draw {path}: its name must end in .png, .svg or .pdf.")
    if not path.parent.is_dir():
        raise InputError(f"Cannot write {path}: its folder does not exist.")


@contextmanager
def progress(label: str) -> Iterator[Callable[[float], None]]:
    """Yields a function that takes the share done. Outside a terminal, prints the label once."""
    if not sys.stderr.isatty():
        say(f"{label}...")
        yield lambda share: None
        return
    from rich import progress as bars
    from rich.console import Console

    with bars.Progress(
        bars.SpinnerColumn(),
        bars.TextColumn("{task.description}", markup=False),
        bars.BarColumn(),
        bars.TimeElapsedColumn(),
        console=Console(stderr=True),
        transient=True,
        redirect_stdout=False,
    ) as bar:
        task = bar.add_task(label, total=None)
        yield lambda share: bar.update(task, total=1.0, completed=share)
