"""The actor of one run, its cursor in the store, and its readers and observers."""
