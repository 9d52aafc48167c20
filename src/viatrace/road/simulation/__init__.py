"""Generated cities and fleets, whose true routes are known."""
