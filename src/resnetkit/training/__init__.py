"""The one training loop and what it needs. It knows no recipe and no run folder."""
