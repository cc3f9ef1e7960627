"""Finding exact and near duplicates, so that none is on both sides of a split."""
