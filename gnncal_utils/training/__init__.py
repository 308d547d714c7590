"""Training a backbone: the graph neural network whose calibration is then measured. Read in this order:

    config.py      What can be set? `TrainConfig`
    gcn.py         What does the GCN compute?
    objective.py   What is minimised, and what chooses the epoch?
    trainer.py     How does training go? `train`, `train_many` and the loop over epochs
    gat.py         How does the GAT attend?
    backbones.py   How do I add a model? `register_backbone`, with GraphSAGE and a modern GCN as examples

Runs train side by side, as a stack, so a tensor's first axis is the run. The other files say how:

    inputs.py      What is checked, and what do runs share?
    planning.py    Which runs go into one stack?
    stack.py       How does one operator serve all runs?
    fitting.py     How does each run keep its own Adam, best weights and stopping?
"""
