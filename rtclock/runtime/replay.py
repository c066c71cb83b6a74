"""`rtclock.replay`, which needs the optional libraries only when it is called."""

from collections.abc import Mapping
from typing import TYPE_CHECKING

from rtclock.engine.control_law import ControlLaw, LawFunction
from rtclock.errors import require_extra
from rtclock.storage import FilePath

if TYPE_CHECKING:
    from rtclock.runtime.log.replayer import Replay


def replay(
    path: FilePath,
    law: ControlLaw | LawFunction | None = None,
    *,
    params: Mapping[str, float] | None = None,
    alone: bool = False,
) -> "Replay":
    """Run a log through the same tick and compare. A log holds no code: name its law again.

    `params` replaces the first values of the law's parameters. `alone` leaves out earlier parts.
    """
    require_extra("rosbags", "ros")
    from rtclock.runtime.log.reader import RunLog
    from rtclock.runtime.log.replayer import Replayer

    return Replayer(RunLog(path, alone), law, params or {}).run()
