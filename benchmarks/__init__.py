"""Times this project beside its peers. Run ``python -m benchmarks [topic...]`` from the repository's root."""
