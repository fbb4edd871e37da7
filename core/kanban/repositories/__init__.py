"""Cards that work on a repository: their checkouts, their commits and their pull requests."""
