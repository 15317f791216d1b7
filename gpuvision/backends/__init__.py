"""Each back end turns a plan into something that runs."""
