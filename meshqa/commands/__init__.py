"""The subcommands of `meshqa`, apart from `meshqa.fit`."""
