"""What every program uses: settings, distributions, tracing and the default guide."""
