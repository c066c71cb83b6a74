from rtclock.cli.output import JsonOption, print_json, progress
from rtclock.errors import RtclockError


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
