"""The starter model's folders. README.md is its model card."""
