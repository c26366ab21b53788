"""Rows that Dask holds, which are read and counted where they lie."""
