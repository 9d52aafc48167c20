"""GPS traces: reading, cleaning, cutting into trips, and generating them."""
