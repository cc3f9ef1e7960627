"""Maps of images' features in a few dimensions."""
