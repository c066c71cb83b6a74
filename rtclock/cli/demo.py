"""`rtclock demo`: the whole product on a simulated robot."""

from collections.abc import Callable
from typing import TYPE_CHECKING, Annotated, Any

import typer

from rtclock.cli.output import JsonOption, print_json, progress, say
from rtclock.errors import check_number

if TYPE_CHECKING:
    from rtclock import Engine, SimulatedRobot, Snapshot

_CALIBRATION_S = 180.0
_TRAINING_TRIALS, _SCORED_TRIALS = 300, 100
_MAX_TRAINING_SCANS = 20_000


def demo(
    duration: Annotated[float, typer.Option(help="Seconds in real time.")] = 6.0,
    seed: Annotated[int, typer.Option(help="The seed of the building and the trials.")] = 0,
    json: JsonOption = False,
) -> None:
    """A simulated robot calibrates, learns to tell short from long, then does it in real time."""
    check_number("--duration", duration, 0, above=True)
    with progress("Compiling and calibrating (the first run takes about half a minute)"):
        import rtclock
        from rtclock.runtime.warm_up import compile_loop, compile_parts, compiling_aside

        with compiling_aside(compile_parts, compile_loop):
            robot = rtclock.SimulatedRobot(seed=seed)
            model = rtclock.calibrate(robot.record(_CALIBRATION_S))
            rtclock.FeltClock(model), rtclock.Odometer(robot.angles_rad)  # While it waits anyway.
    tasks: dict[str, Any] = {
        "discrimination": rtclock.DiscriminationTask(),
        "fixed_interval": rtclock.FixedIntervalTask(),
    }
    engine = rtclock.Engine(model, seed=seed, **tasks)
    with progress(f"Learning from {_TRAINING_TRIALS} trials, faster than real time") as show:
        trials = _train(engine, robot, show)[-_SCORED_TRIALS:]
    tell = say if json else print
    trained = engine.snapshot()
    tell(f"\nIn real time, at {1 / engine.settings.tick_s:g} Hz:")
    with (
        rtclock.SimulatorSource(robot) as source,
        rtclock.Loop(engine, source, duration_s=duration) as loop,
    ):
        while loop.running:
            for output in loop.news(timeout_s=0.1):
                if output.action is not None:
                    tell(f"  {_describe(loop.snapshot().interval_s, output)}")
    result: dict[str, Any] = _summarise(trials) | {"timing": loop.timing().as_dict()}
    live = loop.snapshot()

    tell(f"\nThe last {len(trials)} training trials:\n  true    perceived (range)")
    for row in result["durations"]:
        tell("  {true_s:.2f} s  {median_s:.2f} s ({low_s:.2f}-{high_s:.2f})".format(**row))
    tell(f"accuracy  {result['accuracy']:.0%} of short/long answers correct")
    tell(
        f"acts      {live.rewarded_acts - trained.rewarded_acts} periodic rewards in real "
        f"time, with {live.acts - trained.acts} acts"
    )
    tell(str(loop.timing()))
    if json:
        print_json(result)


def _describe(interval_s: float, output: Any) -> str:
    estimate = output.estimate
    return (
        f"{interval_s:.2f} s felt like {estimate.seconds:.2f} s "
        f"({estimate.low:.2f}-{estimate.high:.2f}), so it answers {output.action.name}"
    )


def _train(
    engine: "Engine", robot: "SimulatedRobot", show: Callable[[float], None]
) -> list[tuple["Snapshot", bool]]:
    """Each trial's end, and whether the answer was correct."""
    trials: list[tuple[Snapshot, bool]] = []
    correct = 0
    for _ in range(_MAX_TRAINING_SCANS):
        engine.push_scan(robot.scan())
        for _ in range(engine.settings.slots(1 / robot.scan_hz)):
            if engine.step().outcome is not None:
                snapshot = engine.snapshot()
                trials.append((snapshot, snapshot.correct > correct))
                correct = snapshot.correct
                show(len(trials) / _TRAINING_TRIALS)
        if len(trials) >= _TRAINING_TRIALS:
            break
    return trials


def _summarise(trials: list[tuple["Snapshot", bool]]) -> dict[str, Any]:
    import statistics

    felt: dict[float, list[float]] = {}
    for snapshot, _ in trials:
        if snapshot.estimate:
            felt.setdefault(snapshot.interval_s, []).append(snapshot.estimate.seconds)
    durations = [
        {"true_s": true_s, "median_s": statistics.median(s), "low_s": min(s), "high_s": max(s)}
        for true_s, s in sorted(felt.items())
    ]
    return {"durations": durations, "accuracy": statistics.mean(ok for _, ok in trials)}
