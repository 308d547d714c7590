from .trainer import ModuleTrainer as ModuleTrainer  # moved
