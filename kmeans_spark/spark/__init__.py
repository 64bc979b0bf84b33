"""The Spark engine, and DataFrames in and out. No clustering arithmetic."""
