"""A flat graph ⇄ a graph whose layers are functions, with a map of all that it leaves out."""
