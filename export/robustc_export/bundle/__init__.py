"""`export --bundle`: a folder that runs without robustc, in Python and in a browser."""
