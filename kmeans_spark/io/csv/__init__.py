"""Delimited text: finding its layout, and parsing it alike on both engines."""
