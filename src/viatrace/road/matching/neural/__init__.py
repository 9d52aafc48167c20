"""Neural matchers, which train on simulated traces. Only using one needs PyTorch."""
