"""What every fit shares: the driver, SVI, the posterior, the base result, export and saving."""
