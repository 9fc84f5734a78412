"""`python -m companion`, which is also how `torchrun` and `accelerate launch` start it."""

from companion.cli import main

if __name__ == "__main__":
    main(prog_name="companion")
