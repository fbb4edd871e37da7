"""The dashboard: its server, the views that it reads, and in `page/` the files that the browser loads."""
