"""`python -m pohlang`."""

from pohlang.cli import main

if __name__ == "__main__":
    main()
