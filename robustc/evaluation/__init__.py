"""A Model and its images in, a Report out."""
