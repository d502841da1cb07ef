"""Element sets, propagation, constellations, links and global spectrum grids."""
