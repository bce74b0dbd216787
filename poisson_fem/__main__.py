"""`python -m poisson_fem` is the command line."""

from poisson_fem.cli.main import main

if __name__ == "__main__":
    main()
