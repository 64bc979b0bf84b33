"""The clustering arithmetic. Nothing here knows of Spark, Arrow or files."""
