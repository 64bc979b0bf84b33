"""Starting centers: the weighted sample, k-means++, breathing, two levels and bisecting."""
