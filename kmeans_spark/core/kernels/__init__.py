"""The compiled inner loops, and the search for each row's nearest center."""
