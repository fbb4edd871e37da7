"""Reading the code that a command hands to an interpreter or a database."""
