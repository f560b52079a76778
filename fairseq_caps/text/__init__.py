"""The one reader for all the project's text, and what is known of languages. Private."""
