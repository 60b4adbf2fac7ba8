"""The Gradio demo: attacks and predictions side by side."""
