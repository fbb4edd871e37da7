"""Reading config.yaml and .env."""
