"""Multi-label heads that use the labels' names and co-occurrence: GAT and GCN."""
