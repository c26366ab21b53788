"""From what users hold (traces, tables, models) to the one record. Libraries load lazily."""
