"""Git repositories: who may use one, its mirror, workers' checkouts, and its forge's pull requests."""
