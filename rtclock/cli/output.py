"""What every command prints with: results on standard output, all else on standard error."""

import sys
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Annotated, Any

import msgspec
import typer

from rtclock.errors import InputError

JsonOption = Annotated[
    bool, typer.Option("--json", help="Print one JSON object; all else goes to standard error.")
]


def say(message: str) -> None:
    print(message, file=sys.stderr, flush=True)


def print_json(result: Any) -> None:
    """Dataclasses and NumPy values are welcome. NaN and inf become null."""
    print(msgspec.json.encode(result, enc_hook=lambda value: value.tolist()).decode(), flush=True)


def save_figure(figure: Any, path: Path) -> None:
    try:
        figure.savefig(path, dpi=110)
    except ValueError as error:  # An ending that names no picture format.
        raise InputError(f"Cannot write {path}: {error}") from error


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
