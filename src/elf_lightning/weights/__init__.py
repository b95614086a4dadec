"""Reading and exporting weights, ours and the authors'."""
