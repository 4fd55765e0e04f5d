"""Runs, studies and reports: whatever the `tare` command does, one call here does too."""

import lazy_loader

# The names in `__init__.pyi` load at first use, so that `tare --help` starts quickly.
__getattr__, __dir__, __all__ = lazy_loader.attach_stub(__name__, __file__)
