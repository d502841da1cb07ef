"""Footprints, tiles and Sionna scenes, and the beam maps traced in them."""
