"""A sample Talaria plugin with a platform, a command and a tool."""
