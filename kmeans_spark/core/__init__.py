"""The algorithms, on arrays. Start at `lloyd.py`; `fit.py` puts a whole fit together."""
