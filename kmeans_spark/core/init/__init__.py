"""Starting centers: the weighted sample, k-means++, breathing and bisecting."""
