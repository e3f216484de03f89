"""The operations that hold bodies, each with its rules, and the transformations built on them."""
