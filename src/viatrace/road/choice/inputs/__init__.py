"""Readers of observed routes and points of interest."""
