"""A sense of time for robots.

The public names are in __init__.pyi. They load on first use, so `--help` does not wait for Numba.
"""

import lazy_loader

__version__ = "0.2.0"
__getattr__, __dir__, __all__ = lazy_loader.attach_stub(__name__, __file__)
