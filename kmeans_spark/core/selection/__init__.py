"""Judging fits: quality scores, choosing k, and numbering the clusters."""
