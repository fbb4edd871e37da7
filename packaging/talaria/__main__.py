"""The entry point of the `talaria` command and of `python -m talaria`."""

from gateway.cli import main

if __name__ == "__main__":
    main()
