"""`init`: a first recipe, sized to the user's corpus."""
