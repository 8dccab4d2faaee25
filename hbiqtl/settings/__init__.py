"""One definition of each setting, for the command line, TOML and Python.

Each command has a frozen dataclass here, whose docstring is its help. These modules import
nothing heavy, so that `--help` is instant.
"""
