"""What the data say of the people: relatives, swaps and cell proportions."""
