"""The two decorators that fix every Numba option, and a cache that cannot go stale.

Numba notices an edit only in a function's own file, so a cached caller would keep an old callee.
Each module therefore caches under a digest of its source and of every project module it imports.
"""

import hashlib
import os
import re
import tempfile
from collections.abc import Callable
from functools import cache
from pathlib import Path
from typing import Any, TypeVar

import numba
import platformdirs
from numba import types
from numba.core.sigutils import normalize_signature
from numba.core.typing.templates import infer, infer_global, make_overload_template

from rtclock.primitives.kernel_cache import KernelCache, module_folder
from rtclock.primitives.pipeline import HelperCompiler, KernelCompiler

Function = TypeVar("Function", bound=Callable[..., Any])

_ROOT = Path(__file__).parents[2]
_PROJECT_IMPORT = re.compile(
    r"^from ((?:rtclock|firmware_bridge)[\w.]*) import (\([^)]*|.*)", re.MULTILINE
)


def _options(reorder_sums: bool) -> dict[str, Any]:
    return {
        "_nrt": False,  # Without Numba's runtime, code that would allocate does not compile.
        "error_model": "numpy",
        # Always explicit, or a callee inherits its caller's flags. NaN and inf stay meaningful.
        "fastmath": {"reassoc", "contract", "nsz"} if reorder_sums else False,
        "no_cfunc_wrapper": True,
    }


def cache_location() -> Path:
    base = os.environ.get("NUMBA_CACHE_DIR") or platformdirs.user_cache_dir(appauthor=False)
    return Path(base).absolute() / "rtclock"


@cache
def cache_folder() -> Path | None:
    """Where compiled code is kept, or None if it cannot be written and so every start compiles."""
    folder = cache_location()
    try:
        folder.mkdir(mode=0o700, parents=True, exist_ok=True)  # Private: the entries are pickles.
        tempfile.TemporaryFile(dir=folder).close()
    except OSError:
        return None
    return folder


@cache
def _source_and_imports(path: Path) -> tuple[bytes, list[Path]]:
    source = path.read_bytes()
    modules = []
    for module, names in _PROJECT_IMPORT.findall(source.decode()):
        modules += [module, *(f"{module}.{name}" for name in re.findall(r"\w+", names))]
    files = (_ROOT / f"{module.replace('.', '/')}.py" for module in modules)
    return source, [file for file in files if file.is_file()]


@cache
def source_digest(path: Path) -> str:
    """Changes whenever the code compiled from `path` could."""
    digest = hashlib.sha256(f"{numba.__version__} {numba.config.BOUNDSCHECK}".encode())
    paths = [path, Path(__file__)]  # Even a module that imports this one late takes its options.
    for each in paths:
        source, imports = _source_and_imports(each)
        digest.update(source)
        paths += [file for file in dict.fromkeys(imports) if file not in paths]
    return digest.hexdigest()[:16]


def _compile(function: Function, reorder_sums: bool, nogil: bool) -> Function:
    dispatcher = numba.njit(nogil=nogil, pipeline_class=KernelCompiler, **_options(reorder_sums))(
        function
    )
    if folder := cache_folder():
        path = Path(function.__code__.co_filename)
        dispatcher._cache = KernelCache(function, module_folder(folder, path, source_digest(path)))
    return dispatcher


def kernel(function: Function) -> Function:
    """A short, cached function that Python or compiled code calls.

    It keeps the GIL: letting go could cost a 5 ms wait to get it back from a busy thread.
    """
    return _compile(function, reorder_sums=False, nogil=False)


def long_kernel(function: Function) -> Function:
    """A kernel that waits or runs for long, and so lets go of the GIL."""
    return _compile(function, reorder_sums=False, nogil=True)


@cache
def _register(function: Callable[..., Any], reorder_sums: bool) -> None:
    """As `register_jitable`, which would compile it again for each caller with other options."""
    options = {"pipeline_class": HelperCompiler, "no_cpython_wrapper": True}
    options |= _options(reorder_sums)
    template = make_overload_template(function, lambda *_, **__: function, options, False, "never")

    def implementation(self: Any, args: Any, keywords: Any) -> Any:
        key = self.context, tuple(args), tuple(keywords.items()), None
        return self._impl_cache.get(key) or self._build_impl(key, args, keywords)

    template._get_impl = implementation
    infer_global(function, types.Function(infer(template)))


def helper(function: Function) -> Function:
    """Only for compiled callers. With no Python wrapper, it compiles in a fraction of the time."""
    _register(function, reorder_sums=False)
    return function


def vector_helper(function: Function) -> Function:
    """A helper whose sums may be reordered and fused, so that its loops use vector instructions."""
    _register(function, reorder_sums=True)
    return function


@cache
def compiled(function: Any, signature: str) -> Any:
    """Compile or load a kernel now. Returns its entry point, which trusts its arguments' types."""
    # As a tuple of types, which is how calls find it in the cache.
    return function.compile(normalize_signature(signature)[0])


@cache
def _compiled(function: Callable[[int], int]) -> Any:
    dispatcher: Any = kernel(function)
    dispatcher.targetoptions["no_cfunc_wrapper"] = False
    dispatcher.compile((types.int64,))
    return types.CompileResultWAP(dispatcher.overloads[types.int64,])


def entry_point(function: Callable[[int], int]) -> int:
    """Compile `int64 (int64)` for `call_address`. If it raises, its caller gets 0."""
    return _compiled(function).address
