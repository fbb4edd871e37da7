"""What was said in a room: read from its platform, or kept here where the platform gives bots no history."""
