"""The version of pmdepth, which the build and every saved file take from here."""

__version__ = "0.3.0"
