"""Training a backbone: the graph neural network whose calibration is then measured. Read in this order:

    config.py      What can be set? `TrainConfig`
    trainer.py     How does one run go? `train`, the GCN's formula, the loss, and the choice of the epoch
    gat.py         How does the GAT attend?
    backbones.py   How do I add a model? `register_backbone`, with GraphSAGE and a modern GCN as examples

The GCN's code and the loop over epochs are in core/networks.py, since some calibrators use them too.
"""
