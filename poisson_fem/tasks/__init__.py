"""Each task's options and result document, declared once for every front."""
