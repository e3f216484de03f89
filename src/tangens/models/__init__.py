"""Models as trees: classes, masks, paths, printing and saving."""
