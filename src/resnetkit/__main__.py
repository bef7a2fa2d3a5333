"""`python -m resnetkit`, which is how `torchrun` starts the command."""

from resnetkit.cli import main

main()
