"""From a source to batches, in a line: `sources` lists, `split` divides, `decode` reads, and `batches` draws."""
