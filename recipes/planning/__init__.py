"""Write a recipe for a corpus and a budget. docs/budget.md gives the rules."""
