"""The distributions of people's records that the aggregate programs observe."""
