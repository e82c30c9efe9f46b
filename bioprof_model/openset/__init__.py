"""The open-set rule: arrays in, arrays out."""
