"""What can be asked of a net, with the value and the gradient of each answer."""
