"""Route choice: learn a model from routes, test it, and explain it."""

import lazy_loader

__getattr__, __dir__, __all__ = lazy_loader.attach_stub(__name__, __file__)
