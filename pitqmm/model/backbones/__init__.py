"""The image-text models that PIT-QMM can be built on: mPLUG-Owl2, as in the paper, and SmolVLM."""
