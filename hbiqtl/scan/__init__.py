"""Going over a dataset: the plan, the map over chunks, and the data of one locus."""
