"""From Arrow batches to blocks: column roles, scaling and vocabularies."""
