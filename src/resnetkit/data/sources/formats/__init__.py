"""Files that hold the pictures themselves. `paths.FORMATS` lists these modules."""
