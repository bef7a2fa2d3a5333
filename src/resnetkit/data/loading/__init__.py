"""From decoded pictures to batches: the cache, the order and augmentation."""
