"""`python -m mixwell`, which is also what torchrun starts."""

from mixwell.cli import main

if __name__ == "__main__":
    main()
