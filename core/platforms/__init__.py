"""The contract between the core and an adapter, and the types that cross it."""
