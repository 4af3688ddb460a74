"""Estimators and functions that wrap an imputer: prediction over imputations, and Dask."""
