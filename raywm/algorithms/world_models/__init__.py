"""World Models (Ha and Schmidhuber 2018): V, M, and an evolved controller."""
