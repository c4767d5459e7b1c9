"""``transanomaly score``: any number of sources into one folder, on one core or on a cluster."""
