"""Arrays, codebooks and the two engines that trace per-beam path gain maps."""
