"""The programs that `Parsers` runs in the sandbox. Each is a script that imports nothing of Talaria's.

A program reads a file from its standard input and writes the result to its standard output. If it cannot, it fails,
and the last line of its standard error gives the reason.
"""
