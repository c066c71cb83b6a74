"""Serial LIDARs and the rig link.

The public names are in __init__.pyi. They load on first use, so listing ports does not wait for
Numba.
"""

import lazy_loader

__getattr__, __dir__, __all__ = lazy_loader.attach_stub(__name__, __file__)
