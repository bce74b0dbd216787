"""Reports as tables, figures and pages."""
