"""Pictures for people: upright, lit, and with the surface closed. No model sees them."""
