"""Descriptions of the clusters, the charts and the HTML page."""
