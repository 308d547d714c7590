"""Calibration of graph neural networks, with the sampling noise shown beside every error.

Names load on first use, so that importing the package does not import PyTorch. `__init__.pyi` lists them.
"""

import lazy_loader

from .core import threads

threads.let_idle_threads_sleep()
__getattr__, __dir__, __all__ = lazy_loader.attach_stub(__name__, __file__)
__version__ = "0.1.0"
