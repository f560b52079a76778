"""How everything is shown to people: progress, tables and plots."""
