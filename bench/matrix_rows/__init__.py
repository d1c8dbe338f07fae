"""The rows of bench/matrix.py, and what runs and reports them."""
