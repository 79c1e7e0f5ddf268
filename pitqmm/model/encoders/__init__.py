"""The point encoders: the paper's Point-BERT, and the variants for small models. `factory.py` selects one by name."""
