"""People in small areas, with outcomes that follow their other levels and their area."""

import numpy as np
import pandas as pd


def residents(areas, size, known=2, outcomes=1, spread=0.3, seed=0):
    """Columns area, x0, x1, ... and y0, ...; a variable has two to five levels, which follow two latent factors."""
    generator = np.random.default_rng(seed)
    area = np.arange(areas).repeat(generator.integers(size // 2, 3 * size // 2, areas))
    latent = 0.7 * generator.normal(size=(areas, 2))[area] + generator.normal(size=(len(area), 2))
    columns = {"area": [f"a{at}" for at in area]}
    for at in range(known + outcomes):
        levels = 2 + at % 4
        logits = latent @ generator.normal(size=(2, levels)) + spread * generator.normal(size=(areas, levels))[area]
        codes = (logits + generator.gumbel(size=logits.shape)).argmax(axis=1)
        columns[f"x{at}" if at < known else f"y{at - known}"] = np.array(list("pqrst"))[codes]
    return pd.DataFrame(columns).astype("category")
