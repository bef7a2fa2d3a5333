"""What a tree of folders says about its pictures: splits, classes and masks."""
