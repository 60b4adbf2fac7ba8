"""The one kind of Model that is evaluated, whoever trained it and however it is stored."""
