"""What the adapters of all wire formats share: settings, histories and the reading of replies."""
