"""Demand placed on a network and loaded by a model, as things are or in a scenario."""
