"""The cache, seen from new processes that import a copy of the package with three more modules."""

import json
import os
import re
import shutil
import subprocess
import sys
from pathlib import Path

import numba
import pytest

import rtclock
from rtclock.primitives.kernel_cache import KernelCache

LEAF = """
from rtclock.primitives.jit import helper

OFFSET = 100

@helper
def leaf(x):
    return x + 1
"""
MIDDLE = """
from rtclock.leaf import (
    OFFSET,
    leaf,
)
from rtclock.primitives.jit import kernel

@kernel
def middle(x):
    return leaf(x) + OFFSET
"""
TOP = """
from rtclock.middle import middle
from rtclock.primitives.jit import kernel

@kernel
def top(x):
    return middle(x)
"""
CALL = """
import json
from rtclock.top import top
print(json.dumps([top(10), "loaded" if top.stats.cache_hits else "compiled"]))
"""


@pytest.fixture
def package(tmp_path):
    source, copy = Path(rtclock.__file__).parent, tmp_path / "rtclock"
    shutil.copytree(source, copy, ignore=shutil.ignore_patterns("__pycache__"))
    for name, text in {"leaf": LEAF, "middle": MIDDLE, "top": TOP}.items():
        (copy / f"{name}.py").write_text(text)
    return copy


def call(package, cache):
    # Without -B, Python's own cache would miss an edit of equal length within the same second.
    command = [sys.executable, "-B", "-c", CALL]
    environment = os.environ | {"NUMBA_CACHE_DIR": str(cache)}
    return json.loads(subprocess.check_output(command, cwd=package.parent, env=environment))


def test_a_kernel_is_loaded_until_something_that_it_reaches_is_edited(package, tmp_path):
    cache = tmp_path / "cache"
    assert call(package, cache) == [111, "compiled"]
    (package / "unrelated.py").write_text("VALUE = 1")
    assert call(package, cache) == [111, "loaded"]
    (package / "leaf.py").write_text(LEAF.replace("x + 1", "x + 2"))
    assert call(package, cache) == [112, "compiled"]
    (package / "leaf.py").write_text(LEAF.replace("100", "200"))
    assert call(package, cache) == [211, "compiled"]
    assert len(list(cache.rglob("*.nbc"))) == 2  # The older ones are gone.


def test_only_long_unused_folders_of_other_installs_are_pruned(package, tmp_path):
    cache = tmp_path / "cache" / "rtclock"
    call(package, cache.parent)
    old, recent, foreign = (cache / n for n in (f"tick-{'a' * 16}", f"install-{'b' * 16}", "notes"))
    for folder in old, recent, foreign:
        folder.mkdir()
    for folder in set(cache.iterdir()) - {recent}:
        os.utime(folder, (0, 0))
    assert call(package, cache.parent) == [111, "loaded"]
    assert [folder.exists() for folder in (old, recent, foreign)] == [False, True, True]


def start(folder):
    """What a new process does with a kernel."""
    function = numba.njit(lambda x: x + 1)
    function._cache = KernelCache(function.py_func, folder / "install" / "module-digest")
    assert function(1) == 2
    return "loaded" if function.stats.cache_hits else "compiled"


@pytest.mark.parametrize(
    "spoil",
    [
        lambda data: b"",
        lambda data: data[:-1],
        lambda data: bytes(len(data)),
        lambda data: data[:512] + bytes(4096) + data[512 + 4096 :],
    ],
)
def test_a_damaged_entry_is_compiled_again(tmp_path, spoil):
    start(tmp_path)
    (entry,) = tmp_path.rglob("*.nbc")
    entry.write_bytes(spoil(entry.read_bytes()))
    assert [start(tmp_path), start(tmp_path)] == ["compiled", "loaded"]


def test_a_cache_that_fails_under_a_process_only_costs_time(tmp_path):
    (tmp_path / "install").touch()
    assert start(tmp_path) == "compiled"


def test_kernels_work_when_no_cache_folder_can_be_written(package, tmp_path):
    obstacle = tmp_path / "file"  # Unlike a permission, this also stops root.
    obstacle.touch()
    assert call(package, obstacle / "cache") == [111, "compiled"]
    assert not list(tmp_path.rglob("*.nb[ic]"))


def test_the_cache_key_can_follow_every_import_of_compiled_code():
    """It reads only absolute `from` lines at the top level of a module."""
    root = Path(rtclock.__file__).parents[1]
    files = [*root.glob("rtclock/**/*.py"), *root.glob("firmware_bridge/**/*.py")]
    unseen = re.compile(r"^( +from | *import )(rtclock|firmware_bridge)|^ *from \.", re.M)
    compiled = re.compile(r"^@(\w*kernel|\w*helper|intrinsic)\b", re.M)
    for_types = re.compile(r"^if TYPE_CHECKING:\n(    .*\n)+", re.M)  # Those never run.
    sources = {file: for_types.sub("", file.read_text()) for file in files}
    kernels = [file for file, source in sources.items() if compiled.search(source)]
    assert kernels
    assert not [file for file in kernels if unseen.search(sources[file])]
