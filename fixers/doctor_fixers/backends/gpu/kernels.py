def for_gpu(graph):
    return graph
