"""A loop leaves its host's process as it found it."""

import ctypes
import gc
import re
import signal
import threading
import weakref
from pathlib import Path

import numpy as np
import pytest

from rtclock import Engine, Loop, PushedSource
from rtclock.runtime.host_checks import process_status
from rtclock.runtime.timed.realtime import release_compiler_code


def test_a_sigterm_handler_installed_meanwhile_survives():
    def handler(*_):
        pass

    try:
        with Loop(Engine()):
            signal.signal(signal.SIGTERM, handler)
        assert signal.getsignal(signal.SIGTERM) is handler
    finally:
        signal.signal(signal.SIGTERM, signal.SIG_DFL)


def locked_kb():
    return int(process_status(Path("/"), "VmLck")[0])


@pytest.mark.parametrize("meanwhile", [False, True])
def test_the_hosts_memory_lock_survives(meanwhile):
    libc, memory = ctypes.CDLL(None), np.ones(2**26, np.uint8)  # More than a loop locks.
    span = ctypes.c_void_p(memory.ctypes.data), ctypes.c_size_t(memory.size)
    if libc.mlock(*span):
        pytest.skip("this user may not lock 64 MB")
    if meanwhile:
        libc.munlock(*span)
    with Loop(Engine()):
        libc.mlock(*span)
    assert locked_kb() >= memory.size // 1024
    libc.munlock(*span)


def test_the_compilers_code_is_given_back_even_when_it_is_locked():
    def code():
        mapping = r"^(\w+)-\w+ r-xp .*libllvmlite.*\n(?:.*\n)*?Rss: +(\d+)"
        found = re.findall(mapping, Path("/proc/self/smaps").read_text(), re.MULTILINE)
        return int(found[0][0], 16), sum(int(kb) for _, kb in found)

    if ctypes.CDLL(None).mlock(ctypes.c_void_p(code()[0]), ctypes.c_size_t(2**22)):
        pytest.skip("this user may not lock 4 MB")
    assert code()[1] >= 4096
    release_compiler_code()
    assert code()[1] < 4096


def test_a_replaced_models_timers_are_freed(sim_model):
    with Loop(Engine(sim_model)) as loop:
        replaced = []
        for _ in range(4):
            replaced.append(weakref.ref(loop.engine.timers))
            loop.set_model(sim_model)
        gc.collect()
        assert [each() for each in replaced] == 4 * [None]


def test_no_thread_outlives_a_loop_that_was_calibrating():
    before = set(threading.enumerate())
    with PushedSource() as source, Loop(Engine(), source) as loop:
        assert loop.calibrating
    assert set(threading.enumerate()) <= before
