"""Radio datasets from maps and orbits, and the models that learn from them."""
