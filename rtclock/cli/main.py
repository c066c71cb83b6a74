"""The `rtclock` command: finds the subcommand, and turns a user's mistake into one message."""

import gc
import sys
import warnings
from importlib import import_module
from typing import Any

import typer

from rtclock import __version__
from rtclock.cli.ros_options import fold_ros_arguments
from rtclock.errors import RtclockError, printable

# Each is a function of its name, in this module of rtclock.cli.
COMMANDS = {
    "demo": "demo",
    "run": "run",
    "doors": "doors",
    "forecast": "forecast",
    "record": "record",
    **dict.fromkeys(("replay", "plot", "trials", "rewrite"), "logs"),
    **dict.fromkeys(("calibrate", "evaluate", "estimate"), "calibrate"),
    **dict.fromkeys(("doctor", "latency", "warm-up"), "machine"),
    "check": "check",
    "emulate": "emulate",
    "reproduce": "reproduce",
}

# Importing and compiling make many objects that last; at the usual 700, collections slow both.
_OBJECTS_PER_COLLECTION = 50_000


def _about(version: bool = typer.Option(False, "--version", help="Print the version.")) -> None:
    """A sense of time for robots. Start with `rtclock demo`."""
    if version:
        print(__version__)


def load_command(command: str, expanded: bool = True) -> Any:
    """Its function. A module's `expand_NAME` adds the options that are slow to import."""
    name, module = command.replace("-", "_"), import_module(f"rtclock.cli.{COMMANDS[command]}")
    expand = getattr(module, f"expand_{name}", None)
    return expand() if expanded and expand else getattr(module, name)


def main(arguments: list[str] | None = None) -> None:
    gc.set_threshold(_OBJECTS_PER_COLLECTION)
    arguments = sys.argv[1:] if arguments is None else arguments
    app = typer.Typer(
        add_completion=False,
        no_args_is_help=True,
        pretty_exceptions_enable=False,
        rich_markup_mode=None,
    )
    app.callback(invoke_without_command=True)(_about)
    warnings.formatwarning = lambda message, *_, **__: f"warning: {printable(str(message))}\n"
    try:
        named = [name for name in arguments[:1] if name in COMMANDS]
        for command in named or COMMANDS:
            if named:
                app.command(command)(load_command(command))
            else:  # Only its name and its help are shown.
                app.command(command, help=load_command(command, False).__doc__)(lambda: None)
        app(fold_ros_arguments(arguments), prog_name="rtclock")
    except KeyboardInterrupt:
        sys.exit(130)
    except RtclockError as error:
        sys.exit(f"error: {error}")
    except OSError as error:
        cause = f"{error.filename}: {error.strerror}" if error.filename else str(error)
        sys.exit(f"error: {printable(cause)}")
