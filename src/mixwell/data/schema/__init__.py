"""The schema step infers which column or folder level holds the path, the label, the split and the group.

It takes the `Listing` of any source, and returns the samples together with a `Schema` that records its choices.

- `embedded` reads tables that hold their images. `on_disk` reads image files: `annotations` interprets each table that
  names them, `merging` combines those tables, and `folders` interprets the folder names.
- `file_names` takes labels from the names of files. `folder_checks` refuses folders that are probably not classes.
- `paths`, `label_columns`, `splits` and `groups` each find the columns of one role, and `labels` reads the labels.
- `missing` alone decides what a missing label is and what happens to its image.
- `columns` translates between columns and the settings that name them.
"""

from mixwell.config import LayoutSettings
from mixwell.data.layout import NONE
from mixwell.data.schema.embedded import read_embedded_images
from mixwell.data.schema.on_disk import read_image_files
from mixwell.data.schema.samples import LabelledSamples
from mixwell.data.sources.listing import Listing


def infer_schema(listing: Listing, layout: LayoutSettings) -> LabelledSamples:
    """Give each listed image its labels, split and group. Whatever `layout` leaves open is inferred."""
    if layout.label_pattern and (listing.files is None or not listing.files.is_folder):
        raise ValueError(
            f"label_pattern takes labels from the file names in a folder, but {listing.name} is no folder of images."
        )
    if layout.label_pattern and layout.label_column not in (None, NONE):
        raise ValueError("Give label_pattern or label_column, not both.")
    if listing.files is None:
        if layout.exclude:
            raise ValueError(f"exclude leaves out folders of images, but {listing.name} holds its images itself.")
        return read_embedded_images(listing, layout)
    return read_image_files(listing.tables, listing.files, layout)
