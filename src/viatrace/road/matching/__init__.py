"""Map matching. `match.py` is the pipeline, and `registry.py` lists the matchers."""
