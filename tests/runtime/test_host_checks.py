import os

import pytest

from rtclock.primitives import libc
from rtclock.runtime import host_checks
from rtclock.runtime.host_checks import check_cache, check_host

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


def test_only_this_versions_cache_is_warm(tmp_path, monkeypatch):
    entry = tmp_path / "hard_loop-new" / "kernels" / "run.nbc"
    entry.parent.mkdir(parents=True)
    entry.touch()
    for digest, status in (("new", "ok"), ("newer", "advice")):
        monkeypatch.setattr(host_checks, "source_digest", lambda _, digest=digest: digest)
        assert check_cache(tmp_path).status == status


def test_an_unwritable_cache_is_reported(tmp_path, monkeypatch):
    monkeypatch.setattr(os, "access", lambda *_: False)
    assert "NUMBA_CACHE_DIR" in check_cache(tmp_path).fix
