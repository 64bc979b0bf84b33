"""Reading input tables and writing output folders."""
