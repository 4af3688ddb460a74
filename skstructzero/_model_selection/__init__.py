"""Masking, scorers and cross-validation of imputers."""
