"""The tables that set the median beside other estimators, and the calculations behind them."""
