"""What a confined process can do beyond the paths that Landlock guards: its network, metadata and resources."""
