"""The rule for replacing any file; and versioned archives: named arrays, with a JSON header."""

import json
import os
import re
import shutil
import sys
import tempfile
import zipfile
import zlib
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from contextlib import contextmanager, suppress
from pathlib import Path
from tokenize import TokenError
from typing import IO, Any

import numpy as np
from numpy.typing import NDArray

from rtclock import __version__
from rtclock.errors import InputError

if sys.platform != "win32":
    import fcntl

FilePath = str | os.PathLike[str]
Arrays = Mapping[str, NDArray[Any]]
# Edits a file's settings and arrays, in place, into those of the next version.
Migration = Callable[[dict[str, Any], dict[str, NDArray[Any]]], None]

# Kinds of file. An archive's kind is the one in its header.
LOG, MODEL, RECORDING = "log", "time model", "recording"
TABLE, PICTURE, OTHER = "trial table", "picture", "other file"

_SIGNATURES = {
    LOG: rb"\x89MCAP0\r\n\x01.{12}ros2.{4}rtclock ",
    "ROS bag": rb"\x89MCAP|#ROSBAG",
    "database or ROS bag": rb"SQLite format 3",
    PICTURE: rb"\x89PNG|%PDF|(<\?xml.*)?<svg",
    TABLE: rb"(\w+,)*trial,time_s,",
    RECORDING: rb"PK\x03\x04.{26}(times_s|ranges_m|angles_rad)\.npy",
}
# From the first bytes, so that an archive that was cut off is still known for what it is.
_ARCHIVE_KIND = re.compile(rb'PK\x03\x04.{26}header\.json.{0,40}"format": "([ -~]+?)"', re.DOTALL)
_SIGNATURE_BYTES = 1024
_PARTIAL_NAME = re.compile(r"\..*\.rtclock-[0-9a-f]{16}\.partial")
_MAX_UNPACKED_BYTES = 2**30
_DAMAGE = (
    zipfile.BadZipFile,
    zlib.error,
    ValueError,
    KeyError,
    TypeError,
    EOFError,
    RuntimeError,
    SyntaxError,
    TokenError,
)


def kind_of(path: FilePath) -> str | None:
    """What a file holds, by its contents. None if there is nothing to lose."""
    try:
        with Path(path).open("rb") as file:
            start = file.read(_SIGNATURE_BYTES)
    except FileNotFoundError:
        return None
    if archive := _ARCHIVE_KIND.match(start):
        return archive[1].decode()
    kinds = (kind for kind, sign in _SIGNATURES.items() if re.match(sign, start, re.DOTALL))
    return next(kinds, OTHER) if start else None


def _is_stream(path: FilePath) -> bool:
    return Path(path).is_char_device() or Path(path).is_fifo()


def _check_place(path: FilePath) -> Path:
    target = Path(path).resolve()
    if not target.parent.is_dir():
        raise InputError(
            f"Cannot write {path}: the folder {target.parent} does not exist. "
            "Make it, or choose another folder."
        )
    if target.exists() and not target.is_file():
        raise InputError(f"Cannot write {path}: it is not a file. Give a file's name.")
    return target


def _check_kind(path: FilePath, kind: str | None, force: bool) -> None:
    found = kind_of(path)
    if found in (None, kind) or (force and found == OTHER):
        return
    held = "" if found == OTHER else f" ({found})"
    new = "" if kind in (None, OTHER) else f" by this {kind}"
    raise InputError(
        f"{path} is a file of another kind{held}, so it is not replaced{new}: "
        "choose another name, or delete it first."
    )


def check_replaceable(
    path: FilePath, kind: str, *, inputs: Iterable[FilePath] = (), force: bool = False
) -> None:
    """Refuse now, before any long work, a path that a file of this kind may not be written to.

    A file replaces only one of its own kind, and never one of the `inputs` that it is made from.
    With `force` it also replaces one of no known kind. Pipes and devices are just written to.
    """
    if _is_stream(path):
        return
    target = _check_place(path)
    if target.exists() and any(Path(each).exists() and target.samefile(each) for each in inputs):
        raise InputError(f"{path} is the input itself: choose another name for the output.")
    try:
        _check_kind(path, kind, force)
        tempfile.TemporaryFile(dir=target.parent).close()
    except OSError as error:
        raise InputError(
            f"Cannot write {path} ({error.strerror}): choose another folder."
        ) from error


def _remove_orphans(folder: Path) -> None:
    """Delete what killed writers left. The system frees a writer's lock when it dies."""
    with suppress(OSError):
        for partial in folder.glob(".*.partial"):
            if _PARTIAL_NAME.fullmatch(partial.name) and partial.is_file():
                with suppress(OSError):
                    if sys.platform == "win32":
                        partial.unlink()  # Fails while its writer has it open.
                        continue
                    with partial.open("rb") as file:
                        fcntl.flock(file, fcntl.LOCK_SH | fcntl.LOCK_NB)
                        partial.unlink()


@contextmanager
def _partial_file(target: Path) -> Iterator[tuple[Path, IO[bytes]]]:
    while True:
        partial = target.with_name(f".{target.name[:50]}.rtclock-{os.urandom(8).hex()}.partial")
        try:
            with partial.open("xb") as file:
                if sys.platform != "win32":
                    with suppress(OSError):  # Where nothing can be locked, nothing is removed.
                        fcntl.flock(file, fcntl.LOCK_EX)
                if partial.exists():  # Or else it was taken for an orphan before it was locked.
                    yield partial, file
                    return
        except OSError as error:
            if error.errno and error.filename in (None, str(partial)):
                error.filename = str(target)  # The name that the user knows.
            raise
        finally:
            with suppress(OSError):
                partial.unlink()


def _sync_folder(folder: Path) -> None:
    with suppress(OSError):  # Windows and some file systems cannot.
        descriptor = os.open(folder, os.O_RDONLY)
        try:
            os.fsync(descriptor)
        finally:
            os.close(descriptor)


@contextmanager
def replace_atomically(path: FilePath, *, force: bool = False) -> Iterator[IO[bytes]]:
    """A file to write, which takes the place of `path` under the rule of `check_replaceable`.

    Across power cuts and among other writers, `path` always holds one whole file.
    """
    if _is_stream(path):
        with Path(path).open("wb") as stream:
            yield stream
        return
    target = _check_place(path)
    _remove_orphans(target.parent)
    with _partial_file(target) as (partial, file):
        with suppress(OSError):  # There may be no file yet, and FAT has no modes.
            shutil.copymode(target, partial)
        yield file
        file.flush()
        os.fsync(file.fileno())
        _check_kind(path, kind_of(partial), force)
        if sys.platform == "win32":
            file.close()
        partial.replace(target)
    _sync_folder(target.parent)


@contextmanager
def locked(path: FilePath) -> Iterator[None]:
    """Keep other runs from a state file. The system frees the lock if we are killed."""
    import filelock

    target = Path(path).resolve()
    if not target.parent.is_dir():
        raise InputError(f"Cannot keep the state in {path}: its folder does not exist.")
    # The file itself is replaced at each save, so the lock needs one of its own.
    lock = filelock.FileLock(
        target.with_name(f".{target.name}.lock"), mode=0o666, thread_local=False
    )
    try:
        lock.acquire(blocking=False)
    except filelock.Timeout:
        raise InputError(
            f"{path} is in use by another run: stop that run, or name another state file."
        ) from None
    try:
        yield
    finally:
        lock.release()


def write_archive(
    file: IO[bytes], kind: str, version: int, settings: Mapping[str, Any], arrays: Arrays
) -> None:
    head = {"format": kind, "version": version, "rtclock": __version__, "settings": settings}
    with zipfile.ZipFile(file, "w", compresslevel=1) as archive:
        archive.writestr("header.json", json.dumps(head, indent=1))
        for name, value in arrays.items():
            # A state is saved every few seconds, often to flash, and is mostly room to learn in.
            sparse = value.dtype.names is None and 2 * np.count_nonzero(value) < value.size
            archive.compression = zipfile.ZIP_DEFLATED if sparse else zipfile.ZIP_STORED
            with archive.open(f"{name}.npy", "w") as member:
                np.save(member, value, allow_pickle=False)


def _read_array(archive: zipfile.ZipFile, name: str) -> NDArray[Any]:
    with archive.open(name) as member:
        array = np.lib.format.read_array(member, allow_pickle=False)
        member.read()  # The checksum is compared at the end.
    return array


def bring_up_to_date(
    name: str,
    found_version: int,
    migrations: Sequence[Migration],
    settings: dict[str, Any],
    arrays: dict[str, NDArray[Any]],
) -> None:
    """A format's version is 1 plus the number of its migrations."""
    if found_version > len(migrations) + 1:
        raise InputError(
            f"{name} is newer than this rtclock (format {found_version}; this one reads up to "
            f"{len(migrations) + 1}): upgrade rtclock."
        )
    if found_version < 1:
        raise InputError(f"{name} is damaged: there is no format {found_version}.")
    try:
        for migration in migrations[found_version - 1 :]:
            migration(settings, arrays)
    except (ValueError, LookupError, TypeError, AttributeError) as error:
        raise InputError(f"{name} is damaged: format {found_version} needs {error}.") from error


def read_archive(
    file: IO[bytes], name: str, kind: str, migrations: Sequence[Migration] = ()
) -> tuple[dict[str, Any], dict[str, NDArray[Any]]]:
    """The settings and arrays of an archive of this kind, which messages call `name`."""
    try:
        with zipfile.ZipFile(file) as archive:
            if sum(member.file_size for member in archive.infolist()) > _MAX_UNPACKED_BYTES:
                raise ValueError("it unpacks to more than 1 GiB")
            head = json.loads(archive.read("header.json"))
            found_kind, found_version = head["format"], int(head["version"])
            settings = dict(head["settings"])
            arrays = {
                member.removesuffix(".npy"): _read_array(archive, member)
                for member in archive.namelist()
                if member.endswith(".npy")
            }
    except (*_DAMAGE, OSError, MemoryError) as error:
        raise InputError(f"{name} is damaged, or is not an rtclock {kind} ({error}).") from error
    if found_kind != kind:
        raise InputError(f"{name} holds an rtclock {found_kind}, not the {kind} needed here.")
    bring_up_to_date(name, found_version, migrations, settings, arrays)
    return settings, arrays


def save_archive(
    path: FilePath,
    kind: str,
    version: int,
    settings: Mapping[str, Any],
    arrays: Arrays,
    *,
    force: bool = False,
) -> None:
    with replace_atomically(path, force=force) as file:
        write_archive(file, kind, version, settings, arrays)


def load_archive(
    path: FilePath, kind: str, migrations: Sequence[Migration] = ()
) -> tuple[dict[str, Any], dict[str, NDArray[Any]]]:
    with Path(path).open("rb") as file:
        return read_archive(file, str(path), kind, migrations)
