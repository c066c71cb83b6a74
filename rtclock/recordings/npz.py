"""Recordings as NumPy archives of times_s, ranges_m and angles_rad, and of what else is known."""

import math
import zipfile
import zlib
from dataclasses import replace

import numpy as np
from numpy.typing import NDArray

from rtclock.errors import InputError
from rtclock.recordings.reading import Reading
from rtclock.recordings.sweeps import Sweeps, to_recording
from rtclock.scans import Recording, Spin
from rtclock.storage import RECORDING, FilePath, load_archive, save_archive

_MAX_SAVED_BYTES = 2**30 - 2**20  # What an archive may hold: 20 hours of 360 beams at 10 Hz.
_VERSION = 1
_NAMES = ("times_s", "ranges_m", "angles_rad")
_PAIRS = ("offset_m", "spin")  # They may be left out.
_DAMAGE = (zipfile.BadZipFile, zlib.error, ValueError, EOFError, RuntimeError, MemoryError, OSError)
_EVEN_RAD = 1e-4


def saved_bytes(scans: int, beams: int) -> int:
    """The size of a saved recording, but for its headers."""
    return scans * (4 * beams + 8) + 8 * beams


def most_saved_scans(beams: int) -> int:
    return _MAX_SAVED_BYTES // (4 * beams + 8)


def save_recording(path: FilePath, recording: Recording, *, force: bool = False) -> None:
    """Write an .npz that `read_recording` and `numpy.load` both read.

    It holds times_s, ranges_m (scans x beams), angles_rad and offset_m, and at most 1 GiB.
    It replaces an older recording; with `force`, also a file of no kind that rtclock knows.
    """
    if len(recording) > most_saved_scans(recording.angles_rad.size):
        raise InputError(f"{path} would pass 1 GiB: save the recording in shorter parts.")
    arrays = {name: getattr(recording, name) for name in _NAMES}
    arrays["offset_m"] = np.array(recording.offset_m, np.float64)
    if recording.spin:
        arrays["spin"] = np.array(recording.spin, np.float64)
    save_archive(path, RECORDING, _VERSION, {}, arrays, force=force)


def _arrays(reading: Reading) -> dict[str, NDArray[np.generic]]:
    try:
        with np.load(reading.path, allow_pickle=False) as archive:
            if "header.json" in archive.files:
                return load_archive(reading.path, RECORDING)[1]
            reading.check_size(sum(member.file_size for member in archive.zip.infolist()) // 8)
            return {name: archive[name] for name in (*_NAMES, "offset_m") if name in archive.files}
    except InputError:
        raise
    except _DAMAGE as error:
        raise reading.error(f"is damaged, or is no .npz of numbers ({error})") from error


def _rebinned(recording: Recording, reading: Reading) -> Recording:
    angles, scans = recording.angles_rad, len(recording)
    step_rad = (angles[-1] - angles[0]) / max(1, angles.size - 1)
    if step_rad == 0 or np.abs(np.diff(angles) - step_rad).max() > _EVEN_RAD:
        raise reading.error("has uneven angles, so its beams cannot be changed or turned")
    first, step, low, high = (np.full(scans, x) for x in (angles[0], step_rad, 0.0, math.inf))
    counts, ranges_m = np.full(scans, angles.size), recording.ranges_m.ravel()
    sweeps = Sweeps(recording.times_s, first, step, low, high, counts, ranges_m)
    return to_recording(sweeps, reading)


def read_npz(reading: Reading) -> Recording:
    arrays = _arrays(reading)
    if missing := [name for name in _NAMES[1:] if name not in arrays]:
        raise reading.error(f"has no {missing[0]}: a recording needs {', '.join(_NAMES)}")
    if not np.size(arrays["ranges_m"]):
        raise reading.error("holds no whole scan")
    times_s = arrays.get("times_s")
    if times_s is None or reading.scan_hz is not None:
        times_s = reading.times_s(np.full(len(np.atleast_1d(arrays["ranges_m"])), np.nan))
    try:
        recording = Recording(times_s, arrays["ranges_m"], arrays["angles_rad"])
    except (ValueError, TypeError) as error:
        raise reading.error(f"is no recording: {str(error).rstrip('.')}") from error
    for name in set(_PAIRS) & set(arrays):
        pair = arrays[name]
        if pair.shape != (2,) or pair.dtype.kind not in "fiu" or not np.isfinite(pair).all():
            raise reading.error(f"is no recording: {name} must be two finite numbers")
    ahead_m, left_m = arrays.get("offset_m", np.zeros(2)).astype(float).tolist()
    spin = None
    if "spin" in arrays:
        first_rad, clockwise = arrays["spin"].astype(float)
        spin = Spin(float(reading.mounted(first_rad)), bool(clockwise) != reading.upside_down)
    return replace(_as_asked(recording, reading), offset_m=(ahead_m, left_m), spin=spin)


def _as_asked(recording: Recording, reading: Reading) -> Recording:
    own_s, ranges_m = recording.times_s, recording.ranges_m
    if reading.beams not in (None, ranges_m.shape[1]) or reading.yaw_rad or reading.upside_down:
        return _rebinned(recording, reading)
    reading.clean(ranges_m)
    if not np.array_equal(times_s := reading.times_s(own_s), own_s - own_s[0]):
        return Recording(times_s, ranges_m, recording.angles_rad)  # Its clock jumped.
    return recording
