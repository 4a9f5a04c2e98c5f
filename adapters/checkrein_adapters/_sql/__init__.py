"""The store that SQLite and PostgreSQL share. Each supplies only a `Connection`."""
