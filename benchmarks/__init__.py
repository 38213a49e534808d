"""Side-by-side timings against peers. Run them from the checkout; they are not installed."""
