"""Inputs as tables, in this process and on Spark."""
