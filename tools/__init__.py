"""Programs for maintainers, which are run from a clone and not installed."""
