"""From paths to the tables and findings of a match."""
