"""Pages and figures, from results alone.

`write` and `html` make a whole report. Every other function takes a result or its folder, and
gives a `Figure` that shows in a notebook.
"""

import lazy_loader

__getattr__, __dir__, __all__ = lazy_loader.attach_stub(__name__, __file__)
