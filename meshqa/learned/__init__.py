"""Our additions to the paper: roughness fields, the network that reads them, and computed labels to learn from."""
