"""The score models: `gdss-e`, `joint-sde`, `gnm` and `joint-gnm`."""
