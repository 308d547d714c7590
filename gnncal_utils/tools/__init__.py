"""What training, metrics and calibrators share: random streams, bins, k-means, a GCN and the one loop."""
