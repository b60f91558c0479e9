"""The shipped recipes, and the code that loads a recipe."""
