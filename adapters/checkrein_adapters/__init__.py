"""What connects checkrein to the outside: models, stores, tools, telemetry and ways to host it."""

__all__: list[str] = []
