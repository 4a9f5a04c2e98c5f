"""What applications call: `Runtime`, the `Run` handle and the start options."""
