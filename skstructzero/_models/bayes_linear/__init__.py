"""Bayes linear estimation of proportions (Gonçalves, Moura and Migon)."""
