import os
from pathlib import Path

import numba
import pytest

from rtclock.primitives import libc
from rtclock.primitives.kernel_cache import KernelCache, module_folder
from rtclock.runtime import host_checks
from rtclock.runtime.host_checks import check_cache, check_host
from rtclock.runtime.timed import paced

pytestmark = pytest.mark.skipif(not libc.AVAILABLE, reason="these checks are for 64-bit Linux")

GOVERNOR = "sys/devices/system/cpu/cpu{}/cpufreq/scaling_governor"
LIMITS = "Max locked memory   {0}   {0}   bytes\nMax realtime priority   {1}   {1}\n"
TUNED = {
    "proc/sys/kernel/osrelease": "6.12.0-rt",
    "proc/sys/kernel/version": "#1 SMP PREEMPT_RT Debian",
    "proc/sys/kernel/sched_rt_runtime_us": "950000",
    "proc/sys/kernel/sched_rt_period_us": "1000000",
    "proc/self/limits": LIMITS.format("unlimited", 95),
    "proc/self/status": "Name:\tpython\nCapEff:\t0000000000000000\n",
    GOVERNOR.format(0): "performance\n",
    GOVERNOR.format(1): "performance\n",
}


def complaints(root, changes):
    for name, text in (TUNED | changes).items():
        (root / name).parent.mkdir(parents=True, exist_ok=True)
        (root / name).write_text(text)
    checks = [check for check in check_host(root) if check.name != "compile cache"]
    return {check.name: check.fix for check in checks if check.status != "ok"}


def test_a_tuned_machine_needs_nothing(tmp_path):
    assert complaints(tmp_path, {}) == {}


@pytest.mark.parametrize(
    ("file", "text", "name", "fix"),
    [
        ("proc/sys/kernel/version", "#1 SMP PREEMPT", "kernel", "linux-image-rt"),
        ("proc/sys/kernel/version", "#1 SMP PREEMPT_DYNAMIC", "kernel", "preempt=full"),
        ("proc/self/limits", LIMITS.format("unlimited", 0), "realtime priority", "rtprio"),
        ("proc/self/limits", LIMITS.format(8388608, 99), "memory locking", "memlock unlimited"),
        ("proc/sys/kernel/sched_rt_runtime_us", "1000", "realtime throttling", "=950000"),
        (GOVERNOR.format(1), "ondemand", "CPU governor", "echo performance"),
    ],
)
def test_each_fault_is_named_with_its_fix(tmp_path, file, text, name, fix):
    found = complaints(tmp_path, {file: text})
    assert list(found) == [name]
    assert fix in found[name]


def test_capabilities_override_limits(tmp_path):
    files = {"proc/self/limits": LIMITS.format(0, 0), "proc/self/status": "CapEff:\t00804000"}
    assert complaints(tmp_path, files) == {}


def test_a_machine_that_hides_everything_is_still_checked(tmp_path):
    assert len(check_host(tmp_path)) == len(check_host())


def test_a_cold_cache_is_reported_and_not_created(tmp_path):
    assert "warm-up" in check_cache(tmp_path / "a" / "b").fix
    assert not list(tmp_path.iterdir())


def test_only_a_whole_cache_of_this_version_is_ok(tmp_path, monkeypatch):
    loop = Path(paced.__file__)
    folder = module_folder(tmp_path, loop, host_checks.source_digest(loop))
    function = numba.njit(lambda: 1)
    function._cache = KernelCache(function.py_func, folder)
    function()
    assert check_cache(tmp_path).status == "ok"
    with monkeypatch.context() as patch:
        patch.setattr(host_checks, "source_digest", lambda _: "newer")
        assert "lacks" in check_cache(tmp_path).found
    next(folder.iterdir()).write_bytes(bytes(4096))
    assert "damaged" in check_cache(tmp_path).found


@pytest.mark.parametrize(
    ("system", "fix"), [("ID=debian", "linux-image-rpi-v8-rt"), ("ID=ubuntu", "--variant=raspi")]
)
def test_a_raspberry_pi_is_told_of_its_own_kernel(tmp_path, system, fix):
    files = {
        "proc/sys/kernel/version": "#1 SMP PREEMPT",
        "proc/device-tree/model": "Raspberry Pi 5 Model B Rev 1.0\0",
        "etc/os-release": system,
    }
    assert fix in complaints(tmp_path, files)["kernel"]


def test_an_unwritable_cache_is_reported(tmp_path, monkeypatch):
    monkeypatch.setattr(os, "access", lambda *_: False)
    assert "NUMBA_CACHE_DIR" in check_cache(tmp_path).fix
