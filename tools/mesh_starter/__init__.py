"""The recipe of the shipped mesh networks: one for the shape, and one for the texture."""
