"""Window grids, label cropping and merging across seams."""
