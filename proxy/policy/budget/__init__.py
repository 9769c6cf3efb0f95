"""What requests cost, and how much they may."""
