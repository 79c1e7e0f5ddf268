"""What the small models see in place of raw points: statistics of groups from all over a cloud."""
