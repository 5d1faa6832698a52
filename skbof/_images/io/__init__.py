"""Image decoding: file formats, headers and EXIF orientation."""
