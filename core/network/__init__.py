"""The egress proxy: the one way from a confined command to the network, and where credentials are added."""
