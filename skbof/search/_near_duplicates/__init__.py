"""Near-duplicate detection: candidate pairs, their verification, and grouping."""
