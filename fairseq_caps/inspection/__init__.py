"""Looking inside a trained model's routing. docs/inspect.md defines each figure."""
