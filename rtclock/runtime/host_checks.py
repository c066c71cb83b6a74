"""Looks at what decides whether this machine can hold a rate. It only reads."""

import os
import platform
import re
import sys
from dataclasses import dataclass
from pathlib import Path
from typing import Literal

from numba.core.registry import cpu_target

from rtclock.primitives import libc
from rtclock.primitives.jit import cache_location, source_digest
from rtclock.primitives.kernel_cache import install_folder, module_folder, processor_tag, read_entry
from rtclock.runtime.settings import LoopSettings

Status = Literal["ok", "advice", "problem"]

_FIFO_PRIORITY = LoopSettings().priority
_CAP_IPC_LOCK, _CAP_SYS_NICE = 14, 23
_FULL_SPEED_GOVERNOR = "performance"
_LIMITS_FILE = "/etc/security/limits.d/rtclock.conf"
_PACKAGE = Path(__file__).parents[1]


@dataclass(frozen=True)
class Check:
    """A "problem" stops something from working; "advice" would make it work better."""

    name: str
    status: Status
    found: str
    fix: str = ""


def read_text(path: Path) -> str:
    """A system file's text, or nothing if it is absent or not ours to read."""
    try:
        return path.read_text(errors="replace").strip()
    except OSError:
        return ""


def process_status(root: Path, field: str) -> list[str]:
    """The words of one field of /proc/self/status."""
    return _words_after(root / "proc/self/status", f"{field}:")


def _words_after(path: Path, label: str) -> list[str]:
    lines = read_text(path).splitlines()
    return next((line[len(label) :].split() for line in lines if line.startswith(label)), [])


def _soft_limit(root: Path, name: str) -> float:
    limit, *_ = _words_after(root / "proc/self/limits", name) or ["0"]
    return float("inf") if limit == "unlimited" else int(limit)


def _is_capable(root: Path, capability: int) -> bool:
    mask, *_ = process_status(root, "CapEff") or ["0"]
    return bool(int(mask, 16) >> capability & 1)


def _raise_limit(item: str, value: object, unit_setting: str) -> str:
    return (
        f'Run: echo "$USER - {item} {value}" | sudo tee -a {_LIMITS_FILE}\n'
        f"Then log in again. In a systemd unit, set {unit_setting}."
    )


def _realtime_kernel_advice(root: Path) -> str:
    if "ID=ubuntu" in read_text(root / "etc/os-release").splitlines():
        variant = " --variant=raspi" if _is_raspberry_pi(root) else ""
        return f"On Ubuntu: sudo pro enable realtime-kernel{variant}"
    if _is_raspberry_pi(root):
        return (
            "On 64-bit Raspberry Pi OS: sudo apt install linux-image-rpi-v8-rt\n"
            "Then add kernel=kernel8_rt.img to /boot/firmware/config.txt, and reboot."
        )
    return "On Debian: sudo apt install linux-image-rt-$(dpkg --print-architecture)"


def _is_raspberry_pi(root: Path) -> bool:
    """A container hides the device tree, but not the other two."""
    places = "proc/device-tree/model", "proc/cpuinfo", "proc/sys/kernel/osrelease"
    return any(re.search("Raspberry Pi|-rpi-|-raspi", read_text(root / each)) for each in places)


def check_kernel(root: Path) -> Check:
    release = read_text(root / "proc/sys/kernel/osrelease")
    build = read_text(root / "proc/sys/kernel/version").split()
    if "PREEMPT_RT" in build or read_text(root / "sys/kernel/realtime") == "1":
        return Check("kernel", "ok", f"Linux {release}, with PREEMPT_RT")
    fix = f"For a bound on lateness, boot a PREEMPT_RT kernel. {_realtime_kernel_advice(root)}"
    if "PREEMPT_DYNAMIC" in build and "preempt=full" not in read_text(root / "proc/cmdline"):
        fix += "\nShort of that, add preempt=full to the kernel's command line."
    return Check("kernel", "advice", f"Linux {release}, without PREEMPT_RT", fix)


def check_priority(root: Path) -> Check:
    name, limit = "realtime priority", _soft_limit(root, "Max realtime priority")
    if limit < _FIFO_PRIORITY and not _is_capable(root, _CAP_SYS_NICE):
        found = f"the limit is {limit:g}, and the timed thread asks for {_FIFO_PRIORITY}"
        fix = _raise_limit("rtprio", _FIFO_PRIORITY, f"LimitRTPRIO={_FIFO_PRIORITY}")
        return Check(name, "advice", found, f"{fix} In Docker, add --cap-add SYS_NICE.")
    return Check(name, "ok", f"SCHED_FIFO {_FIFO_PRIORITY} is within this user's limits")


def check_throttling(root: Path) -> Check:
    name, folder = "realtime throttling", root / "proc/sys/kernel"
    runtime_us = int(read_text(folder / "sched_rt_runtime_us") or -1)
    period_us = int(read_text(folder / "sched_rt_period_us") or 1_000_000)
    if runtime_us < 0:
        return Check(name, "ok", "none")
    found = f"realtime threads may use {runtime_us / period_us:.0%} of a core"
    if 2 * runtime_us >= period_us:
        return Check(name, "ok", found)
    fix = f"Run: sudo sysctl kernel.sched_rt_runtime_us={period_us * 95 // 100}"
    return Check(name, "advice", found, fix)


def check_memory_lock(root: Path) -> Check:
    name, limit = "memory locking", _soft_limit(root, "Max locked memory")
    if limit == float("inf") or _is_capable(root, _CAP_IPC_LOCK):
        return Check(name, "ok", "the whole process can be kept in RAM")
    found = f"the limit is {limit / 1024:,.0f} KiB, so the loop's code can be paged out"
    fix = _raise_limit("memlock", "unlimited", "LimitMEMLOCK=infinity")
    return Check(name, "advice", found, fix)


def check_governor(root: Path) -> Check:
    name, pattern = "CPU governor", "sys/devices/system/cpu/cpu[0-9]*/cpufreq/scaling_governor"
    governors = {read_text(path) for path in root.glob(pattern)} - {""}
    if governors <= {_FULL_SPEED_GOVERNOR}:
        return Check(name, "ok", "".join(governors) or "none: this system does not scale its clock")
    found = f"{', '.join(sorted(governors))}: a slowed core makes ticks late and long"
    fix = f"Run: echo {_FULL_SPEED_GOVERNOR} | sudo tee /{pattern}\nIt lasts until a reboot."
    return Check(name, "advice", found, fix)


def check_cache(folder: Path) -> Check:
    name = "compile cache"
    nearest = next(path for path in (folder, *folder.parents) if os.path.lexists(path))
    if not (nearest.is_dir() and os.access(nearest, os.W_OK | os.X_OK)):
        found = f"{folder} cannot be written, so every start compiles afresh"
        fix = "Set NUMBA_CACHE_DIR to a folder of your own, then run: rtclock warm-up"
        return Check(name, "advice", found, fix)
    loop = _PACKAGE / ("runtime/timed/paced.py" if libc.AVAILABLE else "engine/harness.py")
    install = install_folder(folder)
    if damaged := [entry for entry in install.glob("*/*.nbc") if read_entry(entry) is None]:
        found = f"{folder} has damaged entries ({len(damaged)}), which a start will compile again"
        fix = f"To do that now, delete {install} and run: rtclock warm-up"
        return Check(name, "advice", found, fix)
    entries = f"*-{processor_tag(cpu_target.target_context.codegen())}.nbc"
    if not any(module_folder(folder, loop, source_digest(loop)).glob(entries)):
        found = f"{folder} lacks this version's loop, so the next start will be slow"
        return Check(name, "advice", found, "Run: rtclock warm-up")
    return Check(name, "ok", f"{folder} holds the compiled loop")


def check_host(root: Path = Path("/")) -> list[Check]:
    """All the checks, on the /proc and /sys under `root`."""
    cache = check_cache(cache_location())
    if not libc.AVAILABLE:
        found = f"{platform.system()}, {sys.maxsize.bit_length() + 1}-bit: the loop is soft-timed"
        return [Check("kernel", "advice", found, "For hard timing, use 64-bit Linux."), cache]
    checks = (check_kernel, check_priority, check_throttling, check_memory_lock, check_governor)
    return [*(check(root) for check in checks), cache]
