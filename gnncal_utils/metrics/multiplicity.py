from .significance import adjust_p_values as adjust_p_values  # moved
