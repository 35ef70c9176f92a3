"""Typed records that the upper layers hand to each other, and their stored form."""
