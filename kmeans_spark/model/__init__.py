"""Settings, training, the fitted model, its summary and its saved format."""
