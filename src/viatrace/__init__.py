"""viatrace turns sparse traces into whole journeys, and learns how people choose them."""

import lazy_loader

__getattr__, __dir__, __all__ = lazy_loader.attach_stub(__name__, __file__)
