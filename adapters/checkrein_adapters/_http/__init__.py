"""The transport that model adapters share. It knows HTTP and server-sent events, not formats."""
