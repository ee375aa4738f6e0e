MAIN = "main"  # The name of the top-level list.
