"""From pictures to answers: test-time views, the pass through the network, and "unsure"."""
