"""The data layer turns whatever the user names as data into labelled batches of uint8 images.

1. `open` has one of the `sources` list the data, and has `schema` infer each image's labels, split and group. The
   result is an `ImageDataset`.
2. `scan` decodes every image once, and `grouping` links the images that must stay in one split.
3. `prepare` makes the missing splits, or restores those of a run folder.
4. `loader` makes the batches.
"""
