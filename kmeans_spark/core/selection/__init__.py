"""Judging fits: scores, choosing k, stability, the verdict on structure, and numbering."""
