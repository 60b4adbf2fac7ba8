"""The commands that make runs and reports. A recipe becomes a flat list of stages, and one loop runs them."""
