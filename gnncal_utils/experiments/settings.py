from .protocols.settings import HSU_CALIBRATORS as HSU_CALIBRATORS  # moved
