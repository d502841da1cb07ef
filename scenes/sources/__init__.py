"""Files and downloads, each read into the same table of footprints."""
