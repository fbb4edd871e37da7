"""The typed settings, with one module for each area. `gateway.config` loads them."""
