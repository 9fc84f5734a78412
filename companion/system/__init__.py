"""The machine: its device and precision, its files, progress bars, and the error for bad input."""
