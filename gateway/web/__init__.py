"""The web page: its server, signing in, the chat, the operator's views, and in `page/` the browser's files."""
