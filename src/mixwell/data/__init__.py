"""From files to labelled uint8 batches."""
