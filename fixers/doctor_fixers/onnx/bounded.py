def bound_sizes(graph):
    return None
