"""How trains and their riders act on one another."""
