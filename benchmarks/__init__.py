"""Timings of the package against the best plain forms of the same computations."""
