"""Skipping the rows whose label cannot have changed. None of it affects a result."""
