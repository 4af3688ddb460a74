"""Chained conditional models that refine a mixture's imputations within the constraints."""
