"""Reading a linear model out of a PyMC graph. Importing any module here imports PyMC."""
