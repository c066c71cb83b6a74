"""The commands that look at this machine, and get it ready."""

from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any

import typer

from rtclock.cli.output import (
    JsonOption,
    check_figure_path,
    print_json,
    progress,
    save_figure,
    say,
    show,
)
from rtclock.errors import RtclockError, check_number

if TYPE_CHECKING:
    from rtclock.runtime.timing import Delays

_LONGEST_REACTIONS_S = 60.0
_SLOWEST_PACKET_TICK_S = 0.1
ProbeOption = Annotated[
    str | None,
    typer.Option(
        metavar="PORT",
        help="Say which sensor or rig is on this port. It is the only port written to.",
    ),
]


def doctor(probe: ProbeOption = None, json: JsonOption = False) -> None:
    """Check the machine and its serial ports, and say how to fix them. Changes nothing."""
    from firmware_bridge.doctor import check_ports, identify
    from rtclock.runtime.host_checks import check_host

    checks = check_host() + check_ports(named=probe)
    if probe:
        say(f"Probing {probe}...")
        checks.append(identify(probe))
    if json:
        print_json({"checks": checks})
    else:
        width = max(len(check.name) for check in checks)
        for check in checks:
            show(f"{check.status:8}{check.name:{width}}  {check.found}")
            for line in check.fix.splitlines():
                show(f"{'':8}{'':{width}}    {line}")
    if probe and checks[-1].status != "ok":
        raise typer.Exit(1)


def _time_reactions(
    period_s: float, duration_s: float, loads: tuple[str, ...], settings: dict[str, Any]
) -> dict[str, "Delays"]:
    from rtclock.primitives import libc
    from rtclock.runtime.latency import measure_answers

    duration_s = min(duration_s, _LONGEST_REACTIONS_S)
    found = {"tone_to_answer": measure_answers(period_s, duration_s, loads, **settings)}
    if libc.AVAILABLE and period_s <= _SLOWEST_PACKET_TICK_S:
        from firmware_bridge.emulators.reaction import OBSTACLES_PER_S, measure_reaction

        obstacles = 1 + int(duration_s * OBSTACLES_PER_S)
        reaction = measure_reaction(period_s, obstacles, loads, **settings)
        found |= {"packet_to_command": reaction.to_command, "packet_to_rig": reaction.to_rig}
    return found


def latency(
    rate: Annotated[float, typer.Option(metavar="HZ", help="Ticks a second.")] = 1000.0,
    duration: Annotated[float, typer.Option(metavar="S", help="How long to measure.")] = 10.0,
    load: Annotated[
        list[str] | None, typer.Option(help="python, cpu or disk; may be repeated.")
    ] = None,
    cyclictest: Annotated[
        bool, typer.Option("--cyclictest", help="Then run cyclictest in the same conditions.")
    ] = False,
    plot: Annotated[Path | None, typer.Option(help="Draw the distributions here.")] = None,
    max_p99_us: Annotated[float | None, typer.Option(help="A budget for p99 lateness.")] = None,
    max_lateness_us: Annotated[float | None, typer.Option(help="A budget for the worst.")] = None,
    max_missed: Annotated[int | None, typer.Option(help="A budget of missed slots.")] = None,
    spin: Annotated[bool, typer.Option(help="Spin just before each deadline.")] = True,
    priority: Annotated[int, typer.Option(help="SCHED_FIFO priority; 0 for none.")] = 50,
    cpu: Annotated[int | None, typer.Option(help="Pin the timed thread to this CPU.")] = None,
    soft: Annotated[bool, typer.Option("--soft", help="Pace the ticks from Python.")] = False,
    reactions: Annotated[
        bool, typer.Option(help="Then time a packet to its command, and a tone to its answer.")
    ] = True,
    json: JsonOption = False,
) -> None:
    """Run the real tick and say whether this machine holds the rate. Fails if over a budget.

    Every part of the tick is on. A machine holds a rate if it misses at most 0.1% of slots, and p99
    lateness plus p99 step time is under a period.
    """
    from rtclock.engine.settings import period_of
    from rtclock.runtime.latency import (
        check_loads,
        describe_hardware,
        find_cyclictest,
        holds_rate,
        measure_loop,
        run_cyclictest,
        under_load,
    )

    period_s = period_of(rate)
    check_number("--duration", duration, 0, above=True)
    loads = tuple(kind for given in load or () for kind in given.split(","))
    check_loads(loads)
    if cyclictest:
        find_cyclictest()
    if plot:
        check_figure_path(plot)

    say(f"Measuring for {duration:g} s at {rate:g} Hz (a first run compiles before it starts)...")
    settings = {"spin": spin, "priority": priority, "cpu": cpu, "soft": soft}
    timing = measure_loop(period_s, duration, loads, **settings)
    curves = {"lateness": timing.lateness, "step time": timing.step}
    hardware, holds = describe_hardware(), holds_rate(timing, period_s)
    result = {"rate_hz": rate, "loads": loads, **timing.as_dict(), "hardware": hardware}
    machine = "{cpu}, {cores} cores, {system}".format(**hardware)
    tell = say if json else print
    tell(f"machine   {machine}\nload      {', '.join(loads) or 'none'}\n{timing}")
    if reactions:
        with progress("Timing reactions, on an emulated sensor and rig"):
            found = _time_reactions(period_s, duration, loads, settings)
        for name, delays in found.items():
            result[name] = delays._asdict()
            tell(f"{name.replace('_', ' '):18} {delays}")
    if cyclictest:
        with progress("Running cyclictest"), under_load(*loads):
            peer = run_cyclictest(period_s, duration, timing.realtime)
        curves["cyclictest lateness"] = peer
        result["cyclictest_us"] = peer.percentiles()._asdict()
        tell(f"cyclictest {peer.percentiles()}")
    advice = "" if holds else " `rtclock doctor` says what to change; or try a lower --rate."
    tell(f"This machine {'holds' if holds else 'does not hold'} {rate:g} Hz.{advice}")
    if plot:
        from rtclock.runtime.latency_picture import draw_tails

        save_figure(draw_tails(curves, period_s, f"{rate:g} Hz on {machine}"), plot)

    budgets = {
        "--max-p99-us": (max_p99_us, timing.lateness_us.p99),
        "--max-lateness-us": (max_lateness_us, timing.lateness_us.max),
        "--max-missed": (max_missed, timing.missed),
    }
    broken = [
        f"{name} {budget:g}: measured {measured:g}"
        for name, (budget, measured) in budgets.items()
        if budget is not None and not measured <= budget
    ]
    if json:
        print_json(result | {"holds_rate": holds, "broken_budgets": broken})
    for line in broken:
        say(f"over budget: {line}")
    raise typer.Exit(1 if broken else 0)


def warm_up(json: JsonOption = False) -> None:
    """Compile all that a robot runs, for this user, so that later starts are quick."""
    with progress("Compiling"):
        import firmware_bridge
        from firmware_bridge.rig.link import compile_link
        from rtclock.primitives.jit import cache_folder
        from rtclock.runtime import warm_up as parts

        if (folder := cache_folder()) is None:
            raise RtclockError(
                "There is no cache folder that can be written: set NUMBA_CACHE_DIR to one."
            )
        with parts.compiling_aside(
            parts.compile_perception,  # The slowest come first.
            parts.compile_parts,
            parts.compile_loop,
            parts.compile_schedule,
            parts.compile_doors,
            firmware_bridge.warm_up,
            compile_link,
            parts.compile_learners,
            parts.compile_simulation,
            spare_cores=0,
        ):
            pass
    if json:
        print_json({"cache": str(folder)})
    else:
        print(f"compiled into {folder}")
