"""Gate taps: reading, pairing, and partitioning by day."""
