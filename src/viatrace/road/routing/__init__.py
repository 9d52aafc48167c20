"""Routes as flat arrays, and the searches for them over a network's turns."""
