"""What runs the programs in each library, times them and reports."""
