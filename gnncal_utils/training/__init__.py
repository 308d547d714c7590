"""Training a backbone: the graph neural network whose calibration is then measured.

    config.py      `TrainConfig`: what to train, and how
    trainer.py     `train`: the loss, the choice of the epoch, and one run from start to end
    gat.py         the GAT; the GCN is in core/networks.py, since some calibrators are GCNs too
    backbones.py   the backbones that are a `torch.nn.Module`: GraphSAGE, a modern GCN, and your own

The loop over epochs, which the calibrators share, is in core/networks.py.
"""
