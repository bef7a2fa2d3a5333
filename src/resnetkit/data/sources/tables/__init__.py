"""Tables that name pictures: from bytes to cells, to files, and to labels."""
