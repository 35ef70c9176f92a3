"""Results as a page, tables and pictures."""
