"""Our default calibrator, in the order of its steps: `supports`, `weighing`, `keeping`. `calibrator` joins them."""
