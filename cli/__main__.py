"""``python -m cobayes.cli``."""

from cobayes.cli import main

main()
