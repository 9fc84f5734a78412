"""From a dataset to a model: recipes, the two solvers, calibration, checkpoints and sweeps."""
