"""How good a bundle is, as figures, tables and a page."""
