"""Checkpoints from elsewhere. `converting` has the steps, and `finding` picks out the network."""
