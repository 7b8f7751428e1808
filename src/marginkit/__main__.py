"""``python -m marginkit`` runs the command."""

from marginkit.cli import main

if __name__ == "__main__":
    raise SystemExit(main())
