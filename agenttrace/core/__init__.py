"""Link, price, budget and review agent loops. No I/O and no clock: time is passed in."""
