"""The actors that do a run's jobs: users' code and I/O."""
