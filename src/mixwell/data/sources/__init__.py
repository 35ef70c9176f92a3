"""Each source lists samples: where the bytes are, and a label, split and group if it knows them."""
