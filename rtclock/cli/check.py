import tempfile
import time
import traceback
from typing import TYPE_CHECKING, Annotated, Any

import typer

from rtclock import __version__
from rtclock.cli.logs import LawOption, load_law, read_params
from rtclock.cli.output import JsonOption, print_json, progress, say, show
from rtclock.errors import InputError, RtclockError, check_integer, check_number, require_extra

if TYPE_CHECKING:
    from rtclock.testing.properties import Check


def _option(text: str, metavar: str | None = None, *names: str) -> Any:
    return typer.Option(*names, help=text, metavar=metavar, show_default=False)


def check(
    only: Annotated[
        list[str] | None, _option("Run the checks whose names begin so, such as rings.", "NAME")
    ] = None,
    names: Annotated[
        bool, _option("Print the checks' names, and run none.", None, "--list")
    ] = False,
    effort: Annotated[float, _option("0.1 runs a tenth of the examples. Default: 1.", "X")] = 1.0,
    seed: Annotated[int, _option("Another seed tries other examples. Default: 0.", "N")] = 0,
    law: LawOption = None,
    param: Annotated[list[str] | None, _option("Set a parameter of the law.", "NAME=X")] = None,
    rate: Annotated[float | None, _option("The law's ticks a second. Default: 1000.", "HZ")] = None,
    beams: Annotated[int | None, _option("In the law's scans. Default: 360.", "N")] = None,
    stop_m: Annotated[
        float | None, _option("The law must not drive at an obstacle this near ahead,", "M")
    ] = None,
    width_m: Annotated[
        float | None, _option("in a lane this wide. Default: the body's, or 0.3.", "M")
    ] = None,
    react_s: Annotated[float | None, _option("Time allowed to brake. Default: 0.", "S")] = None,
    forward: Annotated[
        list[int] | None,
        _option("A command that drives ahead; one for each wheel. Default: 0.", "N"),
    ] = None,
    body: Annotated[str | None, _option("The robot's size in metres.", "FRONT,BACK,WIDTH")] = None,
    strict: Annotated[bool, _option("As the engine's setting.", None, "--strict")] = False,
    open_space: Annotated[
        bool, _option("As the engine's setting: no return is free space.", None, "--open-space")
    ] = False,
    json: JsonOption = False,
) -> None:
    """Check rtclock's compiled code on this CPU, or with --law your control law.

    A failure prints the smallest case that was found, and exits with 1. `check_law` in
    rtclock.testing says what a law is held to.
    """
    require_extra("hypothesis", "check")
    if not __debug__:
        raise InputError("Python is skipping assertions: run without -O and PYTHONOPTIMIZE.")
    check_integer("--seed", seed)
    check_number("--effort", effort, 0, 1000, above=True)
    stopping: dict[str, Any] = {"width_m": width_m, "react_s": react_s, "forward": forward}
    given = stopping | {"rate_hz": rate, "beams": beams, "stop_m": stop_m, "body": body}
    given |= {"strict": strict or None, "open_space": open_space or None}
    given = {name: value for name, value in given.items() if value is not None}
    if not law and (given or param):
        raise InputError("These options are for a control law: name one with --law FILE.py:NAME.")
    if stop_m is None and given.keys() & stopping.keys():
        raise InputError("--width-m, --react-s and --forward need a stopping distance: --stop-m.")
    if law and only:
        raise InputError("--law checks the law alone: leave out --only.")

    from hypothesis.configuration import set_hypothesis_home_dir

    with tempfile.TemporaryDirectory() as folder:
        set_hypothesis_home_dir(folder)  # Or it leaves one wherever the command is run.
        from rtclock.testing.catalogue import product_checks

        checks = [_law_check(law, read_params(param), given)] if law else product_checks(only or ())
        if names:
            listed = [each.name for each in checks]
            print_json({"checks": listed}) if json else show("\n".join(listed))
            return
        results = []
        for number, each in enumerate(checks, 1):
            results.append(_run(each, f"[{number}/{len(checks)}] {each.name}", seed, effort))
            (say if json else show)(_describe(results[-1]))
    _conclude(results, seed, effort, json)


def _law_check(spec: str, params: dict[str, float], settings: dict[str, Any]) -> "Check":
    from rtclock.engine.control_law import ControlLaw
    from rtclock.perception.body import Body
    from rtclock.testing.law import LawCheck
    from rtclock.testing.properties import Check

    law = load_law(spec)
    if "body" in settings:
        settings["body"] = Body.parse(settings["body"])
    law = (law if isinstance(law, ControlLaw) else ControlLaw(law)).with_params(**params)
    with progress(f"compiling {law.name}"):
        return Check(f"law.{law.name}", LawCheck(law, **settings).run)


def _run(check: "Check", label: str, seed: int, effort: float) -> dict[str, Any]:
    began_s, measured, failure, case = time.monotonic(), None, None, None
    with progress(label):
        try:
            measured = check.run(seed, effort)
        except Exception as error:
            failure, case = _explain(error), "\n".join(getattr(error, "__notes__", ())) or None
    result = {"name": check.name, "passed": failure is None, "seconds": time.monotonic() - began_s}
    return result | {"measured": measured, "failure": failure, "case": case}


def _explain(error: Exception) -> str:
    text = str(error).strip()
    if isinstance(error, AssertionError) and text.endswith("."):  # It speaks for itself.
        return text
    frames = traceback.extract_tb(error.__traceback__)
    ours = [frame for frame in frames if "rtclock/testing/" in frame.filename.replace("\\", "/")]
    return "".join([*traceback.format_list(ours[-2:]), f"{type(error).__name__}: {text}"])


def _describe(result: dict[str, Any]) -> str:
    if result["passed"]:
        return f"ok      {result['name']}" + (f": {m}" if (m := result["measured"]) else "")
    return "\n".join(filter(None, [f"FAILED  {result['name']}", result["failure"], result["case"]]))


def _conclude(results: list[dict[str, Any]], seed: int, effort: float, json: bool) -> None:
    import platform
    from importlib.metadata import version

    failed = [result["name"] for result in results if not result["passed"]]
    if json:
        versions = {name: version(name) for name in ("numba", "numpy", "hypothesis")}
        versions |= {"rtclock": __version__, "python": platform.python_version()}
        about = {"seed": seed, "effort": effort, "machine": platform.machine()}
        print_json({"passed": not failed, **about, "versions": versions, "checks": results})
    if failed:
        raise RtclockError(f"with seed {seed}, these checks failed: {', '.join(failed)}")
    if not json:
        seconds = sum(result["seconds"] for result in results)
        show(f"{len(results)} passed in {seconds:.0f} s on {platform.machine()}, with seed {seed}")
