"""The wire formats. Each module is named after a value of `api_mode`, and defines `WIRE`."""
