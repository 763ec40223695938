"""Rules for the next purchase. Each looks at a `StudyState`, and never fits."""
