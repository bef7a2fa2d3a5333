"""Each study's measurements as a `StudyReport`: its claim, what was found, and the charts."""
