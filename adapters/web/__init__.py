"""The chat on the web page. The gateway serves the page, and this translates for it."""
