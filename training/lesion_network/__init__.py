"""Training the lesion network on synthetic strokes: `python -m training.lesion_network DATA WORK`."""
