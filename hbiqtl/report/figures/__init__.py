"""The figures that `report` and `plot` share, and the results that they are drawn from."""
