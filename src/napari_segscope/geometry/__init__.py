"""Images that know where they lie: their grids, resampling and registration."""
