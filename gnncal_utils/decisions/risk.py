from .acceptance import risk_coverage as risk_coverage  # moved
