"""Lets `python -m gateway` run the command line in a clone. An installed Talaria uses `python -m talaria`."""

from gateway.cli import main

main()
