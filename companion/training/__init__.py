"""From a dataset to a model: recipes, the two solvers, checkpoints and sweeps."""
