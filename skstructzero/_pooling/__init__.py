"""Pooling of estimates and confidence intervals over multiple imputations."""
