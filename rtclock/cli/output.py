"""What every command prints with: results on standard output, all else on standard error."""

import json
import sys
from collections.abc import Callable, Iterable, Iterator
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import Annotated, Any

import msgspec
import typer

from rtclock.errors import InputError, printable, require_extra

JsonOption = Annotated[
    bool, typer.Option("--json", help="Print one JSON object; all else goes to standard error.")
]


def say(message: str) -> None:
    with suppress(OSError):  # A full disk or a closed terminal must not stop a robot.
        # With its newline, so that the lines of two threads do not mix.
        print(f"{printable(message)}\n", end="", file=sys.stderr, flush=True)


def show(result: str) -> None:
    """Print a result that may quote a name."""
    print(printable(result))


def print_json(result: Any) -> None:
    """Dataclasses and NumPy values are welcome. NaN and inf become null."""
    plain = msgspec.to_builtins(result, enc_hook=lambda value: value.tolist())
    finite = json.loads(json.dumps(plain), parse_constant=lambda _: None)
    # In ASCII, which any name survives, even one that is not UTF-8.
    print(json.dumps(finite, separators=(",", ":")), flush=True)


def check_output(path: Path, kind: str, inputs: Iterable[Path], force: bool) -> None:
    """For a command that has --force."""
    from rtclock.storage import OTHER, check_replaceable, kind_of

    check_replaceable(path, kind, inputs=inputs, force=True)
    if not force and path.is_file() and kind_of(path) == OTHER:
        raise InputError(f"{path} exists and is no {kind}: choose another name, or add --force.")


def check_figure_path(path: Path, inputs: Iterable[str | Path] = ()) -> None:
    """Refuse now what could not be drawn later."""
    from rtclock.storage import PICTURE, check_replaceable

    require_extra("matplotlib", "plot")
    if path.suffix.lower() not in (".png", ".svg", ".pdf"):
        raise InputError(f"Cannot draw {path}: its name must end in .png, .svg or .pdf.")
    check_replaceable(path, PICTURE, inputs=inputs)


def save_figure(figure: Any, path: Path) -> None:
    from rtclock.storage import replace_atomically

    with replace_atomically(path) as file:
        figure.savefig(file, format=path.suffix[1:].lower(), dpi=110)


def title_of(path: str | Path) -> str:
    """A file's name for a figure, in which dollar signs would begin a formula."""
    return printable(Path(path).name).replace("$", r"\$")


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
        task = bar.add_task(printable(label), total=None)
        yield lambda share: bar.update(task, total=1.0, completed=share)
