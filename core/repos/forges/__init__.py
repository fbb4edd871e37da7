"""Clients for the APIs of Gitea, GitHub and GitLab."""
