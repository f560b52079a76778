"""What is asked: the recipe, its flags and its scan. Nothing here touches a disk or a process."""
