"""How the tick calls a part that may be off: by address, so that it is compiled only if it is on.

A part's entry point is given a turn. It hears the turn's event or, at ADVANCE, lets the time pass.
"""

import numpy as np

from rtclock.primitives.block import Record, layout
from rtclock.primitives.jit import helper
from rtclock.primitives.memory import address_of, call_address, stack_record

TURN = layout(call=np.int64, engine=np.int64, event=np.int64)  # All are addresses.
ADVANCE = 0  # An event of this kind is none.
PASSED, CLAIMED = 1, 2  # What an entry point returns. 0 would mean that it raised.


@helper
def give_turn(call: Record, part: int, event: Record) -> bool:
    """Whether the part is on, and claims the event."""
    if not part:
        return False
    turn = stack_record(TURN)
    turn.call, turn.engine, turn.event = address_of(call), call.engine, address_of(event)
    result = call_address(part, address_of(turn))
    if not result:
        raise RuntimeError("a part of the tick failed")
    return result == CLAIMED
