"""The data behind the page's views, where no command returns it. Each response has a size limit."""
