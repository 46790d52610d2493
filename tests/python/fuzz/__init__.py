"""A differential fuzzer: random graphs at random sizes, compiled in several ways, against NumPy.

bounded.py is the reference arithmetic, graph.py a graph under construction, rules.py and layers.py what may be added
to one, worker.py the process that runs models, and driver.py compares and shrinks.
"""
