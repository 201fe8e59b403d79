"""`python -m intershot` is `submit-workflow`."""

from intershot._cli import main

main()
