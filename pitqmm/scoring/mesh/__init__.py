"""One verdict for a mesh: `meshqa` judges its shape, and this package its texture."""
