"""From a file or an array to pixels: decoding, colour, depth and resizing."""
