"""What scripts and notebooks call to look at models. Each takes a graph, a path or a proto."""
