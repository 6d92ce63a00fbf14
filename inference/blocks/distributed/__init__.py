"""Fitting over several processes: all that knows of ranks and shards."""
