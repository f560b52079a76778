"""The one reader for all the project's text. Private, and on the standard library alone."""
