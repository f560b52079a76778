"""What is asked: recipes, flags and settings. Nothing here touches a disk or a process."""
