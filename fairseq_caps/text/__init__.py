"""The one reader for all the project's text. Private, and the standard library alone."""
