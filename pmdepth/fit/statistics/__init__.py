"""The numbers behind the tables and plots, worked out from the draws and the rows."""
