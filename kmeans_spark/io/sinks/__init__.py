"""The tables that a job writes."""
