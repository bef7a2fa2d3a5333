"""Sources, decoding, splits, checks, the cache, augmentation and batches."""
