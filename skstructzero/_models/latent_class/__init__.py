"""The truncated latent class model of Manrique-Vallier and Reiter (2014)."""
