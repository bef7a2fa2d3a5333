"""A classifier for use without resnetkit: a checked ONNX file, or a state dict for torchvision."""
