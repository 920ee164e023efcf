"""Seeds, threads, processes and progress: what any long fit needs."""
