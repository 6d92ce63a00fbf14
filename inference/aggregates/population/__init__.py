"""A fitted population: weighted latent classes in each stratum, blended with the records, and counting them."""
