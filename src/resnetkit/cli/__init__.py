"""The `resnet` command."""
