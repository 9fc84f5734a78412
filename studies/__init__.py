"""The experiments behind the tables in `data/results/`. Each module is a command."""
