"""Everything that knows no platform."""
