"""Pipeline parallelism: the processes of a pipeline, and the segments of a graph, on different ranks."""
