"""The web page: its server, the views that it reads, and under `page/` the files that the browser gets."""
