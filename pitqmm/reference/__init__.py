"""Full-reference metrics, rate-quality curves, and the search for the smallest acceptable encoding."""
