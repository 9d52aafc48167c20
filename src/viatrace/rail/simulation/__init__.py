"""Generated metros and riders, whose true trains are known."""
