"""Objectives: all that differs between the algorithms."""
