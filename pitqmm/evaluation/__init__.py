"""How well trained models agree with the labels."""
