"""The timed thread on 64-bit Linux: one compiled call, without the GIL, from start to stop."""

from rtclock.primitives.block import Bytes
from rtclock.primitives.jit import long_kernel
from rtclock.primitives.libc import monotonic_ns, sleep_until, thread_cpu_ns, write_bytes
from rtclock.primitives.memory import header, load_acquire, view
from rtclock.runtime.timed.pacing import PACING, alarm_ns, note_wake_up, out_of_slots
from rtclock.runtime.timed.slot import LOOP, close_slot, open_slot

_TICKS_PER_CPU_READING = 64  # It is a real system call, unlike reading the time.


@long_kernel
def run_hard_loop(block: Bytes) -> None:
    loop = header(block, LOOP)
    slots = view(loop.pacing)
    pacing = header(slots, PACING)
    first_cpu_ns = thread_cpu_ns()
    pacing.deadline_ns = monotonic_ns() + pacing.period_ns
    while not (load_acquire(loop, "stop") or out_of_slots(slots)):
        alarm, now_ns = alarm_ns(slots), monotonic_ns()
        if now_ns < alarm:
            sleep_until(alarm)
            now_ns = monotonic_ns()
            note_wake_up(slots, now_ns - alarm)
        while now_ns < pacing.deadline_ns:
            now_ns = monotonic_ns()
        wake, fds = open_slot(block, now_ns), view(loop.wake_fds)
        for sleeper in range(fds.size):
            if wake >> sleeper & 1 and fds[sleeper] >= 0:
                write_bytes(fds[sleeper], view(loop.wake_bytes))
        close_slot(block, monotonic_ns())
        if pacing.ticks % _TICKS_PER_CPU_READING == 0:
            loop.cpu_ns = thread_cpu_ns() - first_cpu_ns
    loop.cpu_ns = thread_cpu_ns() - first_cpu_ns
