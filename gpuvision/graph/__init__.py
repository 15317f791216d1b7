"""What is computed (a graph of nodes over expressions), and how (a plan)."""
