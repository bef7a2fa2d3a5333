"""The experiments that show why residual networks work. Each returns its measurements as plain data."""
