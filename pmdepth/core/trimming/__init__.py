"""The budgeted search, for when rows may be set aside or may follow any of several classes."""
