"""`python -m tailrace.cli`, which is the `tailrace` command."""

from tailrace.cli.main import main

main()
