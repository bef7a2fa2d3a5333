"""Each study's measurements as a `Story`: its claim, what was found, and the charts."""
