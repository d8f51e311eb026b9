"""`python -m textir`."""

from textir.cli.main import main

main()
