"""checkrein's benchmarks. Run `python -m bench --help` at the top of the repository."""
