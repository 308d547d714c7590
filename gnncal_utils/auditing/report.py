from .audit import Report as Report  # moved
