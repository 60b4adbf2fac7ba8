"""A Report in; the terminal, page, card and plots out. Nothing here needs torch."""
