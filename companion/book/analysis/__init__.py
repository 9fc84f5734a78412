"""What only the chapters compute: spectra and grids, localisation and superpixels."""
