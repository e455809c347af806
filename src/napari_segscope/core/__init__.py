"""The shared per-pixel machinery: arrays in, arrays out."""
