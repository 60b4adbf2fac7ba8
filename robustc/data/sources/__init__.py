"""A file for each way that images are stored. Each gives a Source, and nothing later knows which it was."""
