"""One module for each subcommand of `pitqmm`. Slow imports stay inside `run`."""
