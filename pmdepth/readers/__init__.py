"""From what users hold (traces, tables, models) to `ModelData`. Libraries are imported lazily."""
