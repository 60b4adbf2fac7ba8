"""A file for each way that a model is stored. Exported files are opened by `robustc_export`."""
