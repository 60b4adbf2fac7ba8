"""Networks: their architectures, and how their weights are found, read and stored."""
