"""Cards, their rules, and the dispatcher that sets workers on them."""
