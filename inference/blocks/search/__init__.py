"""Finding good clusters: starts, annealing and moves."""
