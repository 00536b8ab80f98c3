"""Tables as plain data, which can be read without the tools that display them."""
