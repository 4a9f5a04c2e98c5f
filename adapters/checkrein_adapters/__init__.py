"""What connects checkrein to the outside: model providers and the command line."""
