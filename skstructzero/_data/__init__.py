"""Table input and output: containers, columns and labels. Independent of the constraints."""
